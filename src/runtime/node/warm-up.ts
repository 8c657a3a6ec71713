import { isDeepStrictEqual } from 'node:util'
import { findMixing } from '../../artifacts/onnx/batch-axis/trace.js'
import type { Model } from '../../artifacts/onnx/graph.js'
import { messageOf } from '../../base/core/errors.js'
import type { Declaration } from '../../base/core/handler.js'
import type { Tensor, TensorMetadata, Tensors } from '../../base/core/tensor.js'
import type { OnnxSession } from '../onnx/session.js'
import type { JoinCheck } from '../wire/messages.js'
import { type Item, join, measure, split } from './collate.js'
import { inventSamples } from './samples.js'
import { checkInputs, fromHalfBits } from './tensors.js'

export interface SampleRun {
  readonly item: Item
  readonly outputs: Tensors
}

export interface WarmUp {
  /** Each sample, run alone. Fewer than two if the model rejected them or is slow. */
  readonly runs: readonly SampleRun[]
  readonly rowMs: number | undefined
  /** Why the runs stopped short, if they did. */
  readonly shortfall: string | undefined
}

/** Batching gains a model this slow little, so its start is not held up for more samples. */
const slowRunMs = 2000
/** On a busy machine a tiny model's first runs can take this long, which would win it a share of the cores. */
const retimedBelowMs = 20
const retimings = { maxRuns: 30, maxMs: 40 }

/**
 * Runs the model before any client does. A failure is not a failed load, because the samples may be
 * the cause: no signature says what values a model accepts.
 */
export async function warmUp(
  session: OnnxSession,
  declaration: Declaration,
  options: { readonly allSamples: boolean; readonly onCpu: boolean },
): Promise<WarmUp> {
  const { samples, padding = {}, outputs: outputNames } = declaration
  const sampleSets = samples?.length ? [samples] : inventSamples(session.inputMetadata, padding)
  let result: WarmUp = { runs: [], rowMs: undefined, shortfall: 'its inputs are too large to try' }
  for (const sampleSet of sampleSets) {
    const runs: SampleRun[] = []
    let rowMs = Number.POSITIVE_INFINITY
    try {
      for (const sample of options.allSamples ? sampleSet : sampleSet.slice(0, 1)) {
        const item = measure(checkInputs(sample, session.inputMetadata), padding)
        const start = performance.now()
        runs.push({ item, outputs: await session.runChecked(item.inputs, outputNames) })
        const runMs = performance.now() - start
        rowMs = Math.min(rowMs, runMs / Math.max(1, item.rows))
        // On a GPU, a slow first run is compilation.
        if (runMs > slowRunMs && options.onCpu) {
          return { runs: [], rowMs, shortfall: `one run takes over ${slowRunMs / 1000} s` }
        }
      }
      const [first] = runs
      if (first !== undefined && options.allSamples && rowMs < retimedBelowMs)
        rowMs = Math.min(rowMs, await bestRowMs(session, first.item, outputNames))
      return { runs, rowMs, shortfall: undefined }
    } catch (error) {
      result = {
        ...result,
        shortfall: `it rejected the sample inputs (${messageOf(error).trim()})`,
      }
    }
  }
  return result
}

async function bestRowMs(
  session: OnnxSession,
  { inputs, rows }: Item,
  outputNames: Declaration['outputs'],
): Promise<number> {
  const endsAt = performance.now() + retimings.maxMs
  let best = Number.POSITIVE_INFINITY
  for (let run = 0; run < retimings.maxRuns && performance.now() < endsAt; run++) {
    const start = performance.now()
    await session.runChecked(inputs, outputNames)
    best = Math.min(best, performance.now() - start)
  }
  return best / Math.max(1, rows)
}

/** The graph must show that rows stay apart. Samples can only speak against joining. */
export async function checkJoining(
  model: Model,
  session: OnnxSession,
  declaration: Declaration,
  warmUp: WarmUp,
  onCpu: boolean,
): Promise<JoinCheck> {
  const obstacle = findObstacle(session.inputMetadata)
  if (obstacle !== undefined) return obstacle
  const tried = await trySamples(session, declaration, warmUp, onCpu)
  if (tried?.kind === 'impossible') return tried
  const reason = findMixing(
    model,
    session.inputMetadata,
    declaration.outputs ?? session.outputNames,
  )
  if (reason !== undefined) return { kind: 'unsafe', reason }
  if (declaration.runsAlone !== undefined) return { kind: 'unsafe', reason: declaration.runsAlone }
  return tried ?? { kind: 'safe', reason: "the graph's operators keep the rows apart" }
}

/** What the signature alone rules out. */
function findObstacle(signature: readonly TensorMetadata[]): JoinCheck | undefined {
  if (signature.length === 0) return { kind: 'impossible', reason: 'the model has no inputs' }
  for (const { name, shape } of signature) {
    if (typeof shape[0] === 'number') {
      return {
        kind: 'impossible',
        reason: `the first axis of input "${name}" is fixed at ${shape[0]}`,
      }
    }
    if (shape.length === 0) {
      return { kind: 'unsafe', reason: `input "${name}" is a scalar, or has no declared shape` }
    }
    if (shape[0] !== '' && shape.includes(shape[0] ?? '', 1)) {
      return { kind: 'impossible', reason: `the first axis of input "${name}" is tied to another` }
    }
  }
  return undefined
}

/**
 * Runs the warm-up's samples together, and says what is wrong if they give other results than alone.
 * This is what finds a model that does not mask its padding.
 */
async function trySamples(
  session: OnnxSession,
  { padding = {}, outputs: outputNames }: Declaration,
  { runs, shortfall }: WarmUp,
  onCpu: boolean,
): Promise<JoinCheck | undefined> {
  const shapeKey = runs[0]?.item.shapeKey
  const alike = runs.filter(({ item }) => shapeKey !== undefined && item.shapeKey === shapeKey)
  if (alike.length < 2) {
    if (shortfall === undefined || Object.keys(padding).length === 0) return undefined
    return { kind: 'unsafe', reason: `padding could not be checked: ${shortfall}` }
  }
  const items = alike.map(({ item }) => item)
  let together: Tensors[] | undefined
  try {
    together = split(await session.runChecked(join(items, padding), outputNames), items, padding)
  } catch (error) {
    return { kind: 'impossible', reason: `a joined run fails (${messageOf(error).trim()})` }
  }
  if (together === undefined) {
    return { kind: 'impossible', reason: 'its outputs do not have one row for each input row' }
  }
  for (const [position, { outputs }] of alike.entries()) {
    for (const [name, alone] of Object.entries(outputs)) {
      if (agrees(alone, together[position]?.[name], onCpu)) continue
      return { kind: 'unsafe', reason: `output "${name}" changes when requests are joined` }
    }
  }
  return undefined
}

/** Floats may differ by rounding, because a kernel sums in another order for another batch size. */
function agrees(alone: Tensor, joined: Tensor | undefined, onCpu: boolean): boolean {
  if (joined === undefined || !isDeepStrictEqual(alone.dims, joined.dims)) return false
  if (!alone.type.startsWith('float')) return isDeepStrictEqual(alone.data, joined.data)
  const [expected, actual] = [toFloats(alone), toFloats(joined)]
  const scale = expected.reduce(
    (most, n) => (Number.isFinite(n) ? Math.max(most, Math.abs(n)) : most),
    0,
  )
  const [ofValue, ofLargest] = onCpu && alone.type !== 'float16' ? [1e-3, 2e-5] : [1e-2, 5e-3]
  return expected.every(
    (value, i) =>
      Object.is(value, actual[i]) ||
      Math.abs(value - (actual[i] ?? 0)) <= Math.abs(value) * ofValue + scale * ofLargest,
  )
}

function toFloats({ type, data }: Tensor): Float64Array {
  if (type === 'float16') return Float64Array.from(data, fromHalfBits)
  return type === 'float32' || type === 'float64' ? new Float64Array(data) : new Float64Array()
}
