// The workloads: who takes part in each, under what load, and the targets.
import { convolutional, tiny } from '../models.js'
import { type Accuracy, lowestCosine, sameTopClass } from './accuracy.js'
import { echo } from './echo.js'
import {
  type Fixture,
  minilmFixture,
  resnetFixture,
  scoredMinilmFixture,
  scoredResnetFixture,
  tensorFixture,
  workflowFixture,
} from './fixtures.js'
import { type LoadPlan, measureLoad } from './measure-load.js'
import { measureStart } from './measure-start.js'
import { mosec } from './mosec/peer.js'
import { crowdedOrtserve, int8Ortserve, ortserve } from './ortserve.js'
import { imagePeers, isFloat32, peers, textPeers } from './peers.js'
import type { BenchRun, Metric } from './results.js'
import type { Profile, ServerAdapter } from './server-adapter.js'
import {
  coresFed,
  int8Accuracy,
  int8Speed,
  inverse,
  megabytesPerModel,
  own,
  ratioTo,
  ratioToBestPeer,
  type Target,
} from './targets.js'
import { torchserve } from './torchserve/peer.js'
import { triton } from './triton/peer.js'

export interface Workload {
  readonly name: string
  readonly title: string
  readonly note?: string
  readonly adapters: readonly ServerAdapter[]
  readonly profile: Profile
  fixture(scratch: string): Promise<Fixture>
  /** Workloads that have the same function are measured once. */
  readonly measure: (benchRun: BenchRun) => Promise<void>
  /** The table's columns. The first orders its rows, and is the one in the chart. */
  readonly metrics: readonly [Metric, ...Metric[]]
  /** A further column, for a fixture that has samples to score. */
  readonly accuracy?: Accuracy
  readonly targets: readonly Target[]
}

const everyone = [ortserve, ...peers]
/** With the two peers that are fastest in float32 on ONNX Runtime. */
const int8Field = [int8Ortserve, ortserve, mosec, triton]
const tinyFixture = (scratch: string): Promise<Fixture> => tensorFixture(tiny, 'json', scratch)
const load = (plan: LoadPlan) => (benchRun: BenchRun) => measureLoad(benchRun, plan)
const overTorchServe = { description: 'Times TorchServe', measure: ratioTo('torchserve', 'rate') }
const overFastest = { description: 'Times the fastest peer', measure: ratioToBestPeer('rate') }
const ofBareLoop = { description: 'Of a bare runtime loop', measure: ratioTo('loop', 'rate') }
const accuracyTarget = ({ heading, format }: Accuracy, min: number): Target => ({
  description: heading,
  measure: int8Accuracy,
  min,
  format,
})

// Each arrival rate is one that the slowest peer sustains on two cores.
export const workloads: readonly Workload[] = [
  {
    name: 'tiny',
    title: 'Tiny model, 64 connections',
    adapters: [...everyone, echo],
    profile: 'tiny',
    fixture: tinyFixture,
    measure: load({ clients: 64, arrivalRate: 200, length: 0.75 }),
    metrics: ['rate', 'cpuMs', 'p50', 'p99'],
    targets: [
      overTorchServe,
      { ...overFastest, min: 1.5 },
      { description: 'Of a bare fastify echo', measure: ratioTo('echo', 'rate'), min: 0.8 },
      coresFed,
    ],
  },
  {
    name: 'single',
    title: 'Tiny model, one client',
    adapters: everyone,
    profile: 'light',
    fixture: tinyFixture,
    measure: load({ clients: 1, length: 0.5 }),
    metrics: ['p50', 'p99', 'rate'],
    targets: [
      { description: "p50, of the best peer's", measure: ratioToBestPeer('p50'), under: 1 },
      { description: "p99, of the best peer's", measure: ratioToBestPeer('p99'), under: 1 },
    ],
  },
  {
    name: 'compute',
    title: 'Compute-bound model, raw tensors',
    adapters: everyone,
    profile: 'compute',
    fixture: (scratch) => tensorFixture(convolutional, 'npy', scratch),
    measure: load({ clients: 64, arrivalRate: 50, length: 0.75, isSlow: true }),
    metrics: ['rate', 'cpuMs', 'p50', 'p99'],
    targets: [{ ...ofBareLoop, min: 0.95 }, coresFed],
  },
  {
    name: 'resnet',
    title: 'ResNet-50 from JPEG',
    adapters: [...everyone, ...imagePeers.filter(isFloat32)],
    profile: 'resnet',
    fixture: resnetFixture,
    measure: load({ clients: 16, arrivalRate: 8, length: 1.25, isSlow: true }),
    metrics: ['rate', 'cpuMs', 'p50', 'p99'],
    targets: [{ ...overFastest, min: 1.05 }, ofBareLoop, coresFed],
  },
  {
    name: 'minilm',
    title: 'MiniLM on text of mixed length',
    adapters: [...everyone, ...textPeers.filter(isFloat32)],
    profile: 'minilm',
    fixture: minilmFixture,
    measure: load({ clients: 64, arrivalRate: 30, length: 1, isSlow: true }),
    metrics: ['rate', 'cpuMs', 'p50', 'p99'],
    targets: [{ ...overFastest, min: 1.2 }, ofBareLoop, coresFed],
  },
  {
    name: 'resnet-int8',
    title: 'ResNet-50 from JPEG, in int8',
    note: 'A row that names no precision is float32.',
    adapters: [...int8Field, ...imagePeers],
    profile: 'resnet',
    fixture: scoredResnetFixture,
    measure: load({ clients: 16, length: 1, isSlow: true, skipsBareLoop: true }),
    metrics: ['rate', 'cpuMs'],
    accuracy: sameTopClass,
    targets: [...int8Speed, accuracyTarget(sameTopClass, 0.98)],
  },
  {
    name: 'minilm-int8',
    title: 'MiniLM on mixed lengths, in int8',
    note: 'A row that names no precision is float32.',
    adapters: [...int8Field, ...textPeers],
    profile: 'minilm',
    fixture: scoredMinilmFixture,
    measure: load({ clients: 64, length: 1, isSlow: true, skipsBareLoop: true }),
    metrics: ['rate', 'cpuMs'],
    accuracy: lowestCosine,
    targets: [...int8Speed, accuracyTarget(lowestCosine, 0.99)],
  },
  {
    name: 'workflow',
    title: 'Workflow of seven trivial nodes',
    note: 'Only TorchServe is compared, since it alone runs the same workflow spec.',
    adapters: [ortserve, torchserve],
    profile: 'workflow',
    fixture: workflowFixture,
    measure: load({ clients: 64, arrivalRate: 20, length: 1 }),
    metrics: ['rate', 'cpuMs', 'p50', 'p99'],
    targets: [{ ...overTorchServe, min: 30 }],
  },
  {
    name: 'start',
    title: 'Start to first response, tiny model',
    adapters: everyone,
    profile: 'light',
    fixture: tinyFixture,
    measure: measureStart,
    metrics: ['startMs'],
    targets: [
      { description: 'Milliseconds', measure: own('startMs'), under: 1000 },
      {
        description: 'Times faster than TorchServe',
        measure: inverse(ratioTo('torchserve', 'startMs')),
        min: 5,
      },
    ],
  },
  {
    name: 'memory',
    title: 'Idle memory, tiny model',
    note: 'Resident memory of all the processes, with what they share counted once.',
    adapters: everyone,
    profile: 'light',
    fixture: tinyFixture,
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
    adapters: [ortserve, crowdedOrtserve],
    profile: 'tiny',
    fixture: tinyFixture,
    measure: load({ clients: 64, length: 1 }),
    metrics: ['rate', 'megabytes'],
    targets: [
      { description: 'Megabytes for each model', measure: megabytesPerModel, under: 2 },
      {
        description: "Of the busy model's rate alone",
        measure: inverse(ratioTo(crowdedOrtserve.name, 'rate')),
        min: 0.95,
      },
    ],
  },
]
