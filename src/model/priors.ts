/**
 * Every tuned number of the model and the search, with its reason. They are a value that is passed in, so a test or a
 * benchmark can change one. A size is the standard deviation of a natural logarithm: 0.05 is about 5%.
 */
export const PRIORS = {
  /** The chance that a knob changes a cell's speed in a way that the trend misses, and the typical size of that change. */
  effects: {
    /** A flag that no simulator knows. Most do nothing for a given workload, though a user lists those that might. */
    unknown: { chance: 0.45, size: 0.12 },
    /** A connector, speculation, quantisation, another GPU or engine: simulated, but on assumptions about kernels. */
    feature: { chance: 0.9, size: 0.13 },
    /** Parallelism picks other kernels and collectives, so the simulator is always somewhat off. */
    layout: { chance: 1, size: 0.06 },
    /** A limit on sequences, tokens or memory matters only when it binds, and the trend knows when that is. */
    limit: { chance: 0.07, size: 0.05 },
    /** A flag's effect is not what it was in an earlier run. A failure to start is as likely to have been mended. */
    changed: { chance: 0.1, size: 0.15 },
  },

  slowdown: {
    /** The error in the overall speed of a server whose model, GPU and engine the simulator knows. */
    overall: 0.15,
    /** The effects of many knobs add up until they near this size, and interact beyond it. */
    ceiling: 0.7,
    /** A server slows with load otherwise than its trend does. */
    byLoad: 0.1,
    /** Errors at two loads are unrelated once the logarithms of the loads are this far apart. */
    loadReach: 1.6,
    /** The spread of a size that is itself unknown: a knob's effect, a scale of errors, a parameter of the fluid model. */
    spread: 0.7,
    /** A prior that data may overrule counts as this many observations. */
    strength: 1.5,
    /** Errors are this many times as large where the simulator does not know the model, the GPU or the engine. */
    unfamiliar: 2,
  },

  /**
   * Errors in one latency alone: at all loads, changing with load, of one cell at one load, of one statistic, and of one
   * run. TTFT holds tokenising, networks and the luck of arrivals, which no trend knows. Decoding repeats far better.
   */
  errors: {
    ttft: { level: 0.3, byLoad: 0.25, byCell: 0.12, byStatistic: 0.2, run: 0.06 },
    decode: { level: 0.12, byLoad: 0.03, byCell: 0.02, byStatistic: 0.05, run: 0.015 },
  },

  /**
   * One cell before and after: the typical change in its speed. The fluid model is its only trend, so that must show the
   * queue of prompts; and it is fitted to that cell alone, so it follows the load more closely.
   */
  comparison: { size: 0.1, promptQueue: 1, byLoad: 0.04 },

  /** The sampling error of a p95, times √requests. It rests on a few swings of the queue. Arrivals alone give 1. */
  tailNoise: 1.3,

  trust: {
    /** Before any point is held out, the fluid model has this weight, and the simulator's modes share the rest. */
    fluidWeight: 0.2,
    /** The simulator's error in an unchecked layout, until held-out errors show its size. */
    uncheckedError: 0.15,
    /** A cell inherits no trust from a neighbour whose speed could differ by more than this. */
    reach: 0.13,
  },

  /** Typical values of the fluid model's parameters, and the spread of single requests' latencies. */
  fluid: {
    serialMs: 4,
    /** Shares of the serial time that are added by each doubling of TP, by each sequence, and by eager mode or a connector. */
    allReduce: 0.15,
    perSequence: 0.007,
    overhead: 0.25,
    /** The share of the GPU's peak that is reached. */
    efficiency: 0.7,
    /** How much longer a prompt waits for each doubling of the batch. */
    crowding: 0.5,
    /** In open loop, the multiple of Pollaczek and Khinchine's wait that prompts spend behind one another. */
    promptQueue: 0,
    /** The cached tokens of a GPU where the catalog cannot tell. It is generous, so that only measurements make it bind. */
    kvTokens: 2e6,
    spread: { ttft: 0.4, decode: 0.1 },
  },

  /** The chance that a setting which no server has started with keeps one from starting. */
  launchRisk: {
    /** A flag that this build or model may not support, or more memory than any server has started with. */
    unusual: 0.05,
    usual: 0.005,
    /** Only this combination fails. */
    combination: 0.01,
    /** The odds against a setting that takes no memory being the cause of running out of it, and the reverse. */
    wrongKind: 0.2,
  },

  /** About this share of the rows in public tables is far slower than its neighbours, for no stated reason. */
  badRun: 0.02,

  economy: {
    /** A trial is worth running if its expected gain repays it within this much serving by one replica. */
    paybackSeconds: 6 * 3600,
    /** Loading weights, compiling and capturing graphs, until a launch has been timed. */
    startupSeconds: 180,
    /** No trial counts as cheaper, since each also takes a place in the budget. It is the price of a table's row. */
    leastSeconds: 30,
    /** A new cell also shows what to try next, such as a flag that another one masked. Its gain counts this many times. */
    lookAhead: 1.7,
    /** A lead in capacity this small is lost in the noise of trials and proofs. */
    unprovable: 0.03,
    /** When this many other cells tie with the best, the knobs are taken to matter no further. */
    plateauCells: 8,
    /** A changed knob must earn this share, so that the engine's defaults win ties. */
    changedKnob: 0.002,
    /** Until a trial has passed, gains count from this far below the best that is expected. */
    openingReach: 0.3,
  },

  trial: {
    /** Requests in flight together share their fate, so a trial lasts at least this many lifetimes of a request. */
    lifetimes: 5,
    /** A launch is expensive, so its first trial lasts at least this share of the start-up time. */
    shareOfLaunch: 0.4,
    /** A cell's first trial runs this far below its expected capacity, where a slower cell still shows its latencies. */
    belowCapacity: 0.08,
  },

  proof: {
    /** The margin that the judge asks for, in standard errors. It takes the wider of two bounds, of two and of four. */
    sigmas: 2.7,
    /** No load is attempted unless it has this chance to hold for good, so that a lucky pass is seldom a wrong one. */
    leastChance: 0.85,
    /** What a failed attempt is expected to cost, as a share of the capacity. */
    setback: 0.15,
  },

  /** A plan must meet the SLO with every step this many times as long: a little more than the usual error in TPOT. */
  planMargin: 1.1,
  /** A trial raises an unknown server's load at most this many times, as it may be serving real traffic. */
  rampFactor: 4,
  /** Real cliffs are sharper than the model's, so the load above the best pass has at least this chance to pass. */
  stepUpChance: 0.05,
};

export type Priors = Readonly<typeof PRIORS>;
export type KnobKind = keyof Priors["effects"];
