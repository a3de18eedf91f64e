/** Follows a script without running it, and lists the programs that it may call, with their arguments. */
import { type Assignment, type Command, type ParsedScript, parse, type SyntaxNode } from "unbash";
import { InputError } from "../../domain/errors.js";
import { concat, fixed, isKnown, type Located, unknown } from "../located.js";
import { mentionsProgram, programIn } from "../server-command.js";
import { referenceTo, type Scope } from "../variables.js";
import { textsOf, type Word } from "../words.js";
import { not, type Truth, truthOf, truthOfTest } from "./conditions.js";
import { type Expansion, expandString, expandWords } from "./expand.js";
import { afterAny, copyOf, forget, isArray, type State, type Value, wordsOf } from "./state.js";

export interface Call {
  readonly words: readonly Word[];
  /** The words of the commands that started its shell, such as `docker run --gpus 2 IMAGE bash -c`. */
  readonly wrappers: readonly Word[];
  readonly variables: ReadonlyMap<string, Value>;
  /** In a script: the offset in the file of the outermost command's program. */
  readonly offset?: number;
}

/** Limits on what is followed, far above any real script's, so that one which recurses or doubles a value is refused. */
const [MAX_STEPS, MAX_DEPTH, MAX_VALUE_CHARS] = [20_000, 24, 50_000];
/** They print or search for their arguments, and start nothing. */
const ONLY_MENTIONS = /^(?:echo|printf|logger|[ep]?grep|pkill|killall|which|type|sed|awk)$/;
const SHELL = /^(?:\S*[/=])?(?:ba|da|a|z)?sh$/;
/** They leave the variables of whoever calls them to the program that follows. */
const TRANSPARENT = /^(?:\w+=.*|exec|env|nohup|setsid|time)$/s;
/** Files that set up Python or a login, and say nothing of a server. */
const SETS_UP_TOOLS = /activate|conda|profile|bashrc|set_?(?:env|vars)\.sh$/;

interface Walk {
  readonly place: string;
  readonly calls: Call[];
  readonly spent: { steps: number };
  readonly depth: number;
  readonly source: Located;
  readonly wrappers: readonly Word[];
  readonly offset?: number;
  readonly functions: Map<string, (state: State, walk: Walk) => void>;
  /** The variables that the function at hand has declared local. */
  readonly locals?: Set<string>;
}

function start(scope: Scope, place: string): [State, Walk] {
  // The values of an environment are not edited, since other programs may read them.
  const readOnly = ({ text, origins }: Located) => ({
    text,
    origins: origins.map((one) => ({ ...one, writer: undefined })),
  });
  const variables = new Map<string, Value>(
    [...scope.variables].map(([name, value]) => [name, readOnly(value)]),
  );
  return [
    { ...scope, variables: variables.set("@", []), exported: new Set(scope.variables.keys()) },
    {
      place,
      calls: [],
      spent: { steps: 0 },
      depth: 0,
      source: fixed(""),
      wrappers: [],
      functions: new Map(),
    },
  ];
}

/** The command itself, or what it calls if it is `sh -c SCRIPT`. */
export function callsOfCommand(words: readonly Word[], scope: Scope, place: string): Call[] {
  const [state, walk] = start(scope, place);
  call(words, state, walk);
  return walk.calls;
}

/** A script is taken as started with no arguments. */
export function callsOfScript(script: Located, scope: Scope, place: string): Call[] {
  const [state, walk] = start(scope, place);
  runScript(script, state, walk);
  return walk.calls;
}

/** The place of the script in `sh -c SCRIPT`, or -1. */
export function scriptIndex(texts: readonly string[]): number {
  const shell = texts.findIndex((text) => SHELL.test(text));
  const option = texts.findIndex((text, i) => i > shell && /^-[a-z]*c[a-z]*$/.test(text));
  if (shell < 0 || option < 0) return -1;
  return texts.findIndex(
    (text, i) => i > option && !text.startsWith("-") && !/^-[a-z]*o$/.test(texts[i - 1] ?? ""),
  );
}

function runScript(source: Located, state: State, walk: Walk): void {
  const script = parse(source.text);
  const [error] = script.errors ?? [];
  if (error && mentionsProgram(source.text)) {
    const line = source.text.slice(0, error.pos).split("\n").length;
    throw new InputError(
      `${walk.place}: line ${line} of the script is not valid shell (${error.message}); mend it`,
    );
  }
  run(script, state, { ...walk, source, depth: walk.depth + 1 });
}

function expansionOf(state: State, walk: Walk): Expansion {
  return {
    source: walk.source,
    state,
    substitute: (script: ParsedScript) => run(script, copyOf(state), walk),
  };
}

function refuseEndless({ place }: Walk): never {
  throw new InputError(
    `${place}: the script is too long or too deeply nested to follow; give the server's command alone`,
  );
}

/** Gives whether the node succeeds, where the file decides that. */
function run(node: SyntaxNode | undefined, state: State, walk: Walk): Truth {
  if (++walk.spent.steps > MAX_STEPS || walk.depth > MAX_DEPTH) refuseEndless(walk);
  const branch = (inner?: SyntaxNode) => (copy: State) => run(inner, copy, walk);
  switch (node?.type) {
    case "Script":
    case "CompoundList":
      return node.commands.map((statement) => run(statement, state, walk)).at(-1);
    case "Statement":
      return run(node.command, node.background ? copyOf(state) : state, walk);
    case "Command":
      return runCommand(node, state, walk);
    case "Redirected":
      return run(node.command, state, walk);
    case "BraceGroup":
      return run(node.body, state, walk);
    case "Subshell":
    case "Coproc":
      return run(node.body, copyOf(state), walk);
    case "TestCommand":
      return truthOf(node.expression, expansionOf(state, walk));
    case "Pipeline": {
      const truths = node.commands.map((one) =>
        run(one, node.commands.length > 1 ? copyOf(state) : state, walk),
      );
      return node.prefixes.filter(({ type }) => type === "Negation").reduce(not, truths.at(-1));
    }
    case "AndOr": {
      let truth = run(node.commands[0], state, walk);
      for (const [i, operator] of node.operators.entries()) {
        if (truth === undefined) afterAny(state, [branch(), branch(node.commands[i + 1])]);
        else if (truth === (operator === "&&")) truth = run(node.commands[i + 1], state, walk);
      }
      return truth;
    }
    case "If": {
      const from = ([arm, ...rest]: readonly Pick<typeof node, "clause" | "then">[], at: State): void => {
        const truth = arm && run(arm.clause, at, walk);
        if (!arm || truth) run(arm ? arm.then : node.else, at, walk);
        else if (truth === false) from(rest, at);
        else afterAny(at, [branch(arm.then), (copy) => from(rest, copy)]);
      };
      from([node, ...node.elif], state);
      return undefined;
    }
    case "Case": {
      const subject = expandString(node.word, expansionOf(state, walk));
      const isPlain = node.items.every(
        ({ pattern, terminator = ";;" }) =>
          terminator === ";;" && pattern.every(({ value }) => /^(?:\*|[\w.-]*)$/.test(value)),
      );
      const taken = node.items.find(({ pattern }) =>
        pattern.some(({ value }) => ["*", subject.text].includes(value)),
      );
      if (isPlain && isKnown(subject)) run(taken?.body, state, walk);
      else afterAny(state, [branch(), ...node.items.map(({ body }) => branch(body))]);
      return undefined;
    }
    case "While":
      if (run(node.clause, state, walk) !== (node.kind === "until")) runLoop(node.body, state, walk);
      return undefined;
    case "For":
    case "Select": {
      const items = node.wordlist
        ? expandWords(node.wordlist, expansionOf(state, walk))
        : state.variables.get("@");
      forget(state, [node.name.value]);
      if (wordsOf(items).length > 0) runLoop(node.body, state, walk);
      return undefined;
    }
    case "ArithmeticFor":
      forget(state, walk.source.text.slice(node.pos, node.body.pos).match(/[A-Za-z_]\w*/g) ?? []);
      runLoop(node.body, state, walk);
      return undefined;
    case "ArithmeticCommand":
      if (/[^=!<>]=(?!=)|\+\+|--/.test(node.body)) forget(state, node.body.match(/[A-Za-z_]\w*/g) ?? []);
      return undefined;
    case "Function": {
      const { source } = walk;
      const mayLeaveEarly = /\breturn\b/.test(source.text.slice(node.pos, node.end));
      walk.functions.set(node.name.value, (at, inner) => {
        const body = (copy: State) => run(node.body, copy, { ...inner, source });
        if (mayLeaveEarly) afterAny(at, [branch(), body]);
        else body(at);
      });
      return undefined;
    }
    default:
      return undefined;
  }
}

/** A first pass finds what one round may change for the next. Only the second pass's calls count. */
function runLoop(body: SyntaxNode, state: State, walk: Walk): void {
  for (const calls of [[], walk.calls])
    afterAny(state, [() => undefined, (copy) => run(body, copy, { ...walk, calls })]);
}

function assign({ name, value, append, index }: Assignment, state: State, walk: Walk): void {
  const expansion = expansionOf(state, walk);
  const old = append ? state.variables.get(name) : undefined;
  let assigned: Value;
  if (index || (isArray(old) && value.type !== "ArrayValue")) assigned = referenceTo(name);
  else if (value.type === "ArrayValue")
    assigned = [...wordsOf(old), ...expandWords(value.elements, expansion)];
  else assigned = concat([...wordsOf(old), expandString(value, expansion)]);
  if (textsOf(wordsOf(assigned)).join(" ").length > MAX_VALUE_CHARS) refuseEndless(walk);
  state.variables.set(name, assigned);
}

function runCommand(command: Command, state: State, walk: Walk): Truth {
  const written = [
    ...(command.name ? [command.name] : []),
    ...command.args.filter((arg) => arg.type === "Word"),
  ];
  // A command's words are expanded before its own assignments take effect.
  const words = expandWords(written, expansionOf(state, walk));
  const [name = "", ...args] = textsOf(words);
  const assignments = command.prefix.filter((item) => item.type === "Assignment");
  const own = words.length > 0 && assignments.length > 0 ? copyOf(state) : state;
  for (const assignment of assignments) {
    assign(assignment, own, walk);
    if (own !== state) own.exported.add(assignment.name);
  }
  const names = args.filter((arg) => /^[A-Za-z_]\w*$/.test(arg));
  switch (name) {
    case "":
      return undefined;
    case ":":
    case "true":
    case "false":
      return name !== "false";
    case "test":
    case "[":
      return truthOfTest(words.slice(1, name === "[" ? -1 : undefined));
    case "export":
    case "readonly":
    case "declare":
    case "typeset":
    case "local": {
      const declared = command.args.filter((arg) => arg.type === "Assignment");
      for (const assignment of declared) assign(assignment, state, walk);
      const all = [...names, ...declared.map((assignment) => assignment.name)];
      for (const one of all)
        (name === "export" ? state.exported : name === "readonly" ? undefined : walk.locals)?.add(one);
      // `export $(cat .env)` may set anything, and `declare -i` or `-n` changes what an assignment means.
      if (!words.every(isKnown)) setElsewhere(state);
      if (args.some((arg) => /^-\w*[inlu]/.test(arg))) forget(state, all);
      return undefined;
    }
    case "unset":
      for (const one of names) state.variables.delete(one);
      return undefined;
    case "getopts":
      if (wordsOf(state.variables.get("@")).length === 0) return false;
      forget(state, [...names, "OPTARG"]);
      return undefined;
    case "read":
    case "mapfile":
    case "readarray":
    case "let":
      forget(state, args.join(" ").match(/[A-Za-z_]\w*/g) ?? []);
      return undefined;
    case "set":
      if (args[0] === "--") state.variables.set("@", words.slice(2));
      else if (args.includes("--") || /^[^-+]/.test(args[0] ?? "")) forget(state, ["@"]);
      return undefined;
    case "shift": {
      const positional = wordsOf(state.variables.get("@"));
      const isCertain = positional.every(isKnown) && words.every(isKnown);
      state.variables.set("@", isCertain ? positional.slice(Number(args[0] ?? 1)) : [unknown("$@")]);
      return undefined;
    }
    case ".":
    case "source":
      if (!SETS_UP_TOOLS.test(args[0] ?? "")) setElsewhere(state);
      return undefined;
    case "eval":
      if (words[1]?.origins[0]?.isUnknown && !SETS_UP_TOOLS.test(args.join(" "))) setElsewhere(state);
      else runScript(concat(words.slice(1), " "), own, walk);
      return undefined;
  }
  if (name === "printf" && args[0] === "-v") forget(state, names.slice(0, 1));
  const body = programIn([name, args[0] ?? ""]) ? undefined : walk.functions.get(name);
  const program = written.find(({ value }) => !/^(?:\w+=|(?:exec|env)$)/.test(value));
  const offset = walk.offset ?? walk.source.origins[program?.pos ?? 0]?.start;
  if (body) callFunction(body, words.slice(1), own, { ...walk, offset });
  else call(words, own, { ...walk, offset });
  return undefined;
}

/** Code that the file does not show has run, and may have set any variable. */
function setElsewhere(state: State): void {
  forget(
    state,
    [...state.variables.keys()].filter((name) => name !== "@"),
  );
  state.isOpen = true;
}

function callFunction(
  body: (state: State, walk: Walk) => void,
  args: readonly Word[],
  state: State,
  walk: Walk,
) {
  const [before, locals] = [new Map(state.variables), new Set(["@"])];
  state.variables.set("@", args);
  body(state, { ...walk, locals, depth: walk.depth + 1 });
  for (const name of locals) {
    const value = before.get(name);
    if (value) state.variables.set(name, value);
    else state.variables.delete(name);
  }
}

function call(words: readonly Word[], state: State, walk: Walk): void {
  const texts = textsOf(words);
  if (ONLY_MENTIONS.test(texts.find((text) => !/^(?:sudo|exec|command)$/.test(text)) ?? "")) return;
  const inlineAt = scriptIndex(texts);
  const fileAt = texts.findIndex(
    (text) => !TRANSPARENT.test(text) && !SHELL.test(text) && !text.startsWith("-"),
  );
  const scriptAt = inlineAt < 0 ? fileAt : inlineAt;
  const script = inlineAt < 0 ? state.fileAt?.(texts[fileAt] ?? "") : words[inlineAt];
  const { wrappers, offset } = walk;
  if (!script) {
    walk.calls.push({ words, wrappers, offset, variables: new Map(state.variables) });
    return;
  }
  // Behind docker, sudo or ssh, the new shell has an environment that the file does not show.
  const isNear = inlineAt < 0 || SHELL.test(texts.find((text) => !TRANSPARENT.test(text)) ?? "");
  const inherited = [...state.variables].map(([name, value]): [string, Value] => [
    name,
    isNear && state.exported.has(name) ? value : referenceTo(name),
  ]);
  const inner = { ...copyOf(state), variables: new Map(inherited), isOpen: state.isOpen || !isNear };
  forget(
    inner,
    texts.slice(0, scriptAt).flatMap((text) => /^(\w+)=/.exec(text)?.[1] ?? []),
  );
  inner.variables.delete("IFS");
  // The word after an inline script is its $0.
  inner.variables.set("@", words.slice(scriptAt + (inlineAt < 0 ? 1 : 2)));
  runScript(script, inner, {
    ...walk,
    wrappers: [...wrappers, ...words.slice(0, scriptAt)],
    functions: new Map(),
  });
}
