/** An nvidia-smi on PATH that answers slotune's queries as the real one spells them. */
import { chmodSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { vi } from "vitest";
import { scratch } from "./cli.js";

const IDLE = { name: "NVIDIA H100 80GB HBM3", usedMib: 0, percent: 0, mig: "Disabled", program: "" };

/** Gives a function that changes what it shows. */
export function fakeCards(first: Partial<typeof IDLE>[]) {
  const folder = scratch({
    "nvidia-smi": `#!/bin/sh
case "$1" in
  --query-gpu=index,uuid,name,memory.used,utilization.gpu,mig.mode.current) cat "$0.gpus";;
  --query-compute-apps=gpu_uuid,pid,process_name) cat "$0.apps";;
  *) exit 2;;
esac`,
  });
  const path = join(folder, "nvidia-smi");
  chmodSync(path, 0o755);
  vi.stubEnv("PATH", `${folder}${delimiter}${process.env.PATH}`);
  vi.stubEnv("CUDA_VISIBLE_DEVICES", undefined);
  const show = (given: typeof first) => {
    const cards = given.map((card, index) => ({ ...IDLE, ...card, index, uuid: `GPU-${index}f3a-77` }));
    const gpus = cards.map((c) => `${c.index}, ${c.uuid}, ${c.name}, ${c.usedMib}, ${c.percent}, ${c.mig}\n`);
    writeFileSync(`${path}.gpus`, gpus.join(""));
    writeFileSync(`${path}.apps`, cards.map((c) => c.program && `${c.uuid}, 4242, ${c.program}\n`).join(""));
  };
  show(first);
  return show;
}
