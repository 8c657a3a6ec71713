import { messageOf } from '../../base/core/errors.js'
import type { Declaration } from '../../base/core/handler.js'
import type { Tensors } from '../../base/core/tensor.js'
import { type Item, measure } from './collate.js'
import { inventSamples } from './samples.js'
import type { OnnxSession } from './session.js'
import { checkInputs } from './signature.js'

export interface SampleRun {
  readonly item: Item
  readonly outputs: Tensors
}

export interface WarmUp {
  /** Each sample, run alone. Fewer than two if the model refused them or is slow. */
  readonly runs: readonly SampleRun[]
  readonly rowMs: number | undefined
  /** Why the runs stopped short, if they did. */
  readonly shortfall: string | undefined
}

/** Batching gains a model this slow little, so its start is not held up for more samples. */
const slowRunMs = 2000
/** On a busy machine a tiny model's first runs can take this long, which would win it a share of the cores. */
const retimedBelowMs = 20
const retimings = { mostRuns: 30, mostMs: 40 }

/**
 * Runs the model before any client does. A failure is not a failed load, because the samples may be
 * at fault: no signature says what values a model accepts.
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
      result = { ...result, shortfall: `it refused the sample inputs (${messageOf(error).trim()})` }
    }
  }
  return result
}

async function bestRowMs(
  session: OnnxSession,
  { inputs, rows }: Item,
  outputNames: Declaration['outputs'],
): Promise<number> {
  const endsAt = performance.now() + retimings.mostMs
  let best = Number.POSITIVE_INFINITY
  for (let run = 0; run < retimings.mostRuns && performance.now() < endsAt; run++) {
    const start = performance.now()
    await session.runChecked(inputs, outputNames)
    best = Math.min(best, performance.now() - start)
  }
  return best / Math.max(1, rows)
}
