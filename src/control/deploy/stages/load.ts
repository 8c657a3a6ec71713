// The stage that loads the stored archive, and checks its responses to the samples.
import { cpus } from 'node:os'
import type { ModelVersion } from '../../../base/core/servable.js'
import { describeServable } from '../../loaded-version.js'
import { type Example, hasLabel } from '../examples.js'
import { parsedOrText, runExample } from '../model-calls.js'
import { matchesLabel } from '../response-checks.js'
import { rejection, type Stage, type StageContext } from '../stage.js'

const maxSamples = 20

export const loadStage: Stage = async (context) => {
  const { staged, stage, signal } = context
  const samples = (await context.examples('samples')) ?? []
  // On a thread, a crash inside the runtime would take the live version with it.
  stage.summary = 'Trying it in a process of its own'
  const usable = await staged.inProcess(undefined, (it) => trySamples(it, samples, signal))
  stage.result = { usable }
  stage.summary = 'Starting its workers'
  const servable = await staged.servable()
  recordSettings(servable, context)
  return `Warm, ${describeServable(servable)}`
}

/** Resolves with the number of usable responses. It goes past the first samples until a label is met. */
async function trySamples(
  servable: ModelVersion,
  samples: readonly Example[],
  signal: AbortSignal,
): Promise<number> {
  let [usable, isLabelMet] = [0, false]
  for (const [position, sample] of samples.entries()) {
    if (position >= maxSamples && (isLabelMet || !hasLabel(sample))) continue
    const { text, isUsable } = await runExample(servable, sample, 'The model', signal)
    usable += Number(isUsable)
    isLabelMet ||= hasLabel(sample) && matchesLabel(parsedOrText(text), sample.label)
  }
  if (samples.some(hasLabel) && !isLabelMet)
    throw rejection(
      "No response matches its sample's label. If the labels are not this model's responses, leave them out.",
    )
  if (samples.length > 0 && usable === 0)
    throw rejection('Every response to a sample is empty, or holds NaN or an infinity.')
  return usable
}

export function recordSettings(
  servable: ModelVersion,
  { deployment, machine }: StageContext,
): void {
  const { handler, workers, minWorkers, maxWorkers, batchSize, maxBatchDelayMs, settings } =
    servable.status()
  const { threads, executionProvider } = workers[0] ?? {}
  deployment.settings = {
    handler,
    minWorkers,
    maxWorkers,
    threadsPerWorker: threads,
    batchSize,
    maxBatchDelay: maxBatchDelayMs,
    isolation: settings.isolation,
  }
  const system = `${process.platform} ${process.arch}`
  deployment.hardware = { cpu: cpus()[0]?.model, ...machine, system, executionProvider }
}
