// The steps of quantizing to int8 that a load and a deployment share.
import { mkdir, rename } from 'node:fs/promises'
import { availableParallelism } from 'node:os'
import type { QuantizeJob } from '../../artifacts/onnx/quantize/job.js'
import type { Servable } from '../../base/core/servable.js'
import { type Report, startJob } from '../../base/system/child-job.js'
import type { Example } from '../deploy/examples.js'
import { parsedOrText, runExample } from '../deploy/model-calls.js'

/** With fewer samples, none can be spared. */
const minToHoldOut = 8

/**
 * The model's response to each sample. If it was loaded with `recordsInputsIn`, give that folder too.
 * Every fourth sample is left out of it, so that the comparison meets inputs that calibration has not.
 */
export async function responsesOf(
  model: Servable,
  samples: readonly Example[],
  who: string,
  { signal, report, inputs }: { signal: AbortSignal; report: Report; inputs?: string | undefined },
): Promise<unknown[]> {
  const responses: unknown[] = []
  if (inputs !== undefined) await mkdir(inputs)
  for (const [at, sample] of samples.entries()) {
    const isHeldOut = inputs !== undefined && samples.length >= minToHoldOut && at % 4 === 3
    if (isHeldOut) await rename(inputs, `${inputs}.paused`)
    responses.push(parsedOrText((await runExample(model, sample, who, signal)).text))
    if (isHeldOut) await rename(`${inputs}.paused`, inputs)
    report((at + 1) / samples.length)
  }
  return responses
}

/** `weights` are the model's file and its companions. The new graphs get the same names in `output`. */
export function quantizeToInt8(
  weights: readonly string[],
  { inputs, output }: Pick<QuantizeJob, 'inputs' | 'output'>,
  report: Report,
  signal: AbortSignal,
): Promise<void> {
  const job = {
    graphs: graphsAmong(weights),
    inputs,
    output,
    threads: Math.min(4, availableParallelism()),
  }
  return startJob<QuantizeJob>('runtime/quantize/quantize-entry.js', job, report, signal)
}

export function graphsAmong(weights: readonly string[]): string[] {
  return weights.filter((path, position) => position === 0 || path.endsWith('.onnx'))
}
