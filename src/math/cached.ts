interface Store<Key, Value> {
  has(key: Key): boolean;
  get(key: Key): Value | undefined;
  set(key: Key, value: Value): unknown;
}

/** The value kept under `key`, computed when it is first asked for. */
export function cached<Key, Value>(store: Store<Key, Value>, key: NoInfer<Key>, compute: () => Value): Value {
  if (!store.has(key)) store.set(key, compute());
  return store.get(key) as Value;
}
