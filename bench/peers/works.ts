// The nine works: who takes part in each, under what load, and the targets.
import { convolutional, tiny } from '../models.js'
import type { Contender, Profile } from './contender.js'
import { echo } from './echo.js'
import { type LoadPlan, measureLoad } from './measure-load.js'
import { measureStart } from './measure-start.js'
import { crowdedOrtserve, ortserve } from './ortserve.js'
import { peers } from './peers.js'
import type { Metric } from './results.js'
import {
  minilmSubject,
  resnetSubject,
  type Subject,
  tensorSubject,
  workflowSubject,
} from './subjects.js'
import {
  inverse,
  megabytesPerModel,
  own,
  ratioTo,
  ratioToBestPeer,
  type Target,
} from './targets.js'
import { torchserve } from './torchserve/peer.js'
import type { Trial } from './trial.js'

export interface Work {
  readonly name: string
  readonly title: string
  readonly note?: string
  readonly contenders: readonly Contender[]
  readonly profile: Profile
  subject(scratch: string): Promise<Subject>
  /** Works that have the same function are measured once. */
  readonly measure: (trial: Trial) => Promise<void>
  /** The table's columns. The first orders its rows, and is the one in the chart. */
  readonly metrics: readonly [Metric, ...Metric[]]
  readonly targets: readonly Target[]
}

const everyone = [ortserve, ...peers]
const tinySubject = (scratch: string): Promise<Subject> => tensorSubject(tiny, 'json', scratch)
const load = (plan: LoadPlan) => (trial: Trial) => measureLoad(trial, plan)
const overTorchServe = { description: 'Times TorchServe', measure: ratioTo('torchserve', 'rate') }
const overFastest = { description: 'Times the fastest peer', measure: ratioToBestPeer('rate') }
const ofBareLoop = { description: 'Of a bare runtime loop', measure: ratioTo('loop', 'rate') }

// Each arrival rate is one that the slowest peer sustains on two cores.
export const works: readonly Work[] = [
  {
    name: 'tiny',
    title: 'Tiny model, 64 connections',
    contenders: [...everyone, echo],
    profile: 'tiny',
    subject: tinySubject,
    measure: load({ callers: 64, arrivalRate: 200, length: 0.75 }),
    metrics: ['rate', 'cpuMs', 'p50', 'p99'],
    targets: [
      { ...overTorchServe, atLeast: 10 },
      { ...overFastest, atLeast: 1.5 },
      { description: 'Of a bare fastify echo', measure: ratioTo('echo', 'rate'), atLeast: 0.8 },
    ],
  },
  {
    name: 'single',
    title: 'Tiny model, one caller',
    contenders: everyone,
    profile: 'light',
    subject: tinySubject,
    measure: load({ callers: 1, length: 0.5 }),
    metrics: ['p50', 'p99', 'rate'],
    targets: [
      { description: "p50, of the best peer's", measure: ratioToBestPeer('p50'), under: 1 },
      { description: "p99, of the best peer's", measure: ratioToBestPeer('p99'), under: 1 },
    ],
  },
  {
    name: 'compute',
    title: 'Compute-bound model, raw tensors',
    contenders: everyone,
    profile: 'compute',
    subject: (scratch) => tensorSubject(convolutional, 'npy', scratch),
    measure: load({ callers: 64, arrivalRate: 50, length: 0.75, isSlow: true }),
    metrics: ['rate', 'cpuMs', 'p50', 'p99'],
    targets: [{ ...ofBareLoop, atLeast: 0.95 }],
  },
  {
    name: 'resnet',
    title: 'ResNet-50 from JPEG',
    contenders: everyone,
    profile: 'resnet',
    subject: resnetSubject,
    measure: load({ callers: 16, arrivalRate: 8, length: 1.25, isSlow: true }),
    metrics: ['rate', 'cpuMs', 'p50', 'p99'],
    targets: [{ ...overFastest, atLeast: 1.2 }, ofBareLoop],
  },
  {
    name: 'minilm',
    title: 'MiniLM on text of mixed length',
    contenders: everyone,
    profile: 'minilm',
    subject: minilmSubject,
    measure: load({ callers: 64, arrivalRate: 30, length: 1, isSlow: true }),
    metrics: ['rate', 'cpuMs', 'p50', 'p99'],
    targets: [{ ...overFastest, atLeast: 1.5 }, ofBareLoop],
  },
  {
    name: 'workflow',
    title: 'Workflow of seven trivial nodes',
    note: 'Only TorchServe is compared, since it alone runs the same workflow spec.',
    contenders: [ortserve, torchserve],
    profile: 'workflow',
    subject: workflowSubject,
    measure: load({ callers: 64, arrivalRate: 20, length: 1 }),
    metrics: ['rate', 'cpuMs', 'p50', 'p99'],
    targets: [{ ...overTorchServe, atLeast: 20 }],
  },
  {
    name: 'start',
    title: 'Start to first answer, tiny model',
    contenders: everyone,
    profile: 'light',
    subject: tinySubject,
    measure: measureStart,
    metrics: ['startMs'],
    targets: [
      { description: 'Milliseconds', measure: own('startMs'), under: 1000 },
      {
        description: 'Times faster than TorchServe',
        measure: inverse(ratioTo('torchserve', 'startMs')),
        atLeast: 5,
      },
    ],
  },
  {
    name: 'memory',
    title: 'Idle memory, tiny model',
    note: 'Resident memory of all the processes, with what they share counted once.',
    contenders: everyone,
    profile: 'light',
    subject: tinySubject,
    measure: measureStart,
    metrics: ['megabytes'],
    targets: [
      { description: 'Megabytes', measure: own('megabytes'), under: 150 },
      { description: "Of TorchServe's", measure: ratioTo('torchserve', 'megabytes'), under: 0.25 },
    ],
  },
  {
    name: 'crowd',
    title: '100 tiny models loaded, one busy',
    note: 'ortserve is compared with itself, with one model loaded.',
    contenders: [ortserve, crowdedOrtserve],
    profile: 'tiny',
    subject: tinySubject,
    measure: load({ callers: 64, length: 1 }),
    metrics: ['rate', 'megabytes'],
    targets: [
      { description: 'Megabytes for each model', measure: megabytesPerModel },
      {
        description: "Of the busy model's rate alone",
        measure: inverse(ratioTo(crowdedOrtserve.name, 'rate')),
        atLeast: 0.95,
      },
    ],
  },
]
