// The stage that evaluates the model on a data set, against labels or with a scorer model.
import { ServeError } from '../../../base/core/errors.js'
import type { ModelVersion } from '../../../base/core/servable.js'
import { textOf } from '../../../base/formats/body.js'
import { decodeText } from '../../../base/formats/text-file.js'
import { meanOf, measure, rounded, standardErrorOf } from '../../../base/telemetry/load-test.js'
import { scoreRequest } from '../../../serving/reward-calls.js'
import type { Example } from '../examples.js'
import { callModel, parsedOrText, runExample } from '../model-calls.js'
import { matchesLabel, scoreIn, textIn } from '../response-checks.js'
import { rejection, type Stage, type StageContext } from '../stage.js'

type Scorer = (example: Example, response: string) => Promise<number>

export const scoreStage: Stage = async (context) => {
  const { deployment, stage, staged, registry, clock, signal } = context
  const [{ score: options }, data] = [deployment.spec, await context.examples('data')]
  if (options === undefined || data === undefined) return { skipped: 'Not asked for' }
  const servable = await staged.servable()
  const [name, version] = options.scorer?.split('/') ?? []
  const scorer = name === undefined ? undefined : registry.acquire(name, version)
  const scoreOf: Scorer = scorer
    ? byScorer(scorer.servable, options.scoreKey, context)
    : async ({ label }, response) => Number(matchesLabel(parsedOrText(response), label))
  const scores: number[] = []
  let usable = 0
  const scoreOne = async (index: number): Promise<undefined> => {
    const example = data[index] as Example
    const { text, isUsable } = await runExample(servable, example, 'The model', signal)
    usable += Number(isUsable)
    scores.push(await scoreOf(example, text))
    stage.summary = `${scores.length} of ${data.length} examples`
  }
  await measure(
    scoreOne,
    { concurrency: options.concurrency, requests: data.length },
    clock,
  ).finally(() => scorer?.release())

  const [mean, standardError] = [meanOf(scores), standardErrorOf(scores)]
  const lowerBound = mean - options.standardErrors * standardError
  const figures = {
    mean: rounded(mean, 6),
    standardError: rounded(standardError, 6),
    lowerBound: rounded(lowerBound, 6),
  }
  stage.result = {
    examples: scores.length,
    usable,
    ...figures,
    min: options.min,
    judge: options.scorer ?? 'labels',
  }
  const summary = `${rounded(mean, 4)} with a standard error of ${rounded(standardError, 5)}, on ${scores.length} examples`
  if (scorer === undefined && mean === 0)
    throw rejection(`None of its ${scores.length} responses matches its label.`)
  if (lowerBound >= (options.min ?? -Infinity)) return summary
  throw rejection(
    `It scored ${summary}. Less ${options.standardErrors} standard errors, that is under min (${options.min}).`,
  )
}

function byScorer(scorer: ModelVersion, key: string | undefined, { signal }: StageContext): Scorer {
  return async ({ origin, read }, response) => {
    const parsed = parsedOrText(response)
    const pair = [
      decodeText(await read()),
      typeof parsed === 'object' ? textIn(parsed) : response,
    ] as const
    const result = await callModel(
      scorer,
      scoreRequest({ id: 'deployment', headers: {} }, scorer, pair, 0),
      signal,
    )
    const message = `The scorer ${scorer.name} gave no score for ${origin}`
    if ('failure' in result) throw new ServeError('HANDLER_FAILED', message, result.failure)
    const output = textOf(result.payload)
    const score = scoreIn(parsedOrText(output), key)
    if (score !== undefined) return score
    const detail = `It returned ${output.slice(0, 200)}. That must be one number, or hold one under score.scoreKey.`
    throw new ServeError('HANDLER_FAILED', message, detail)
  }
}
