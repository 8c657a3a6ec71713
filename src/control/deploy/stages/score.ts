import { ServeError } from '../../../base/core/errors.js'
import type { ModelVersion } from '../../../base/core/servable.js'
import { textOf } from '../../../base/formats/payload.js'
import { decodeText } from '../../../base/formats/text-file.js'
import { measure } from '../../../base/measure/closed-loop.js'
import { meanOf, rounded, standardErrorOf } from '../../../base/measure/statistics.js'
import { scoreRequest } from '../../../serving/reward-calls.js'
import type { Example } from '../examples.js'
import { callModel, parsedOrText, runExample } from '../model-calls.js'
import { matchesLabel, scoreIn, textIn } from '../response-checks.js'
import { rejection, type Stage, type StageContext } from '../stage.js'

type Judge = (example: Example, answer: string) => Promise<number>

export const scoreStage: Stage = async (work) => {
  const { deployment, stage, contender, registry, clock, signal } = work
  const [{ score: plan }, data] = [deployment.spec, await work.examples('data')]
  if (plan === undefined || data === undefined) return { skipped: 'Not asked for' }
  const { servable } = (await contender.loaded()).entry
  const [name, version] = plan.scorer?.split('/') ?? []
  const scorer = name === undefined ? undefined : registry.acquire(name, version)
  const judge: Judge = scorer
    ? byScorer(scorer.servable, plan.scoreKey, work)
    : async ({ label }, answer) => Number(matchesLabel(parsedOrText(answer), label))
  const scores: number[] = []
  let usable = 0
  const scoreOne = async (index: number): Promise<undefined> => {
    const example = data[index] as Example
    const { text, isUsable } = await runExample(servable, example, 'The model', signal)
    usable += Number(isUsable)
    scores.push(await judge(example, text))
    stage.summary = `${scores.length} of ${data.length} examples`
  }
  await measure(scoreOne, { concurrency: plan.concurrency, requests: data.length }, clock).finally(
    () => scorer?.release(),
  )

  const [mean, standardError] = [meanOf(scores), standardErrorOf(scores)]
  const lowerBound = mean - plan.standardErrors * standardError
  const figures = {
    mean: rounded(mean, 6),
    standardError: rounded(standardError, 6),
    lowerBound: rounded(lowerBound, 6),
  }
  stage.result = {
    examples: scores.length,
    usable,
    ...figures,
    min: plan.min,
    judge: plan.scorer ?? 'labels',
  }
  const summary = `${rounded(mean, 4)} with a standard error of ${rounded(standardError, 5)}, on ${scores.length} examples`
  if (scorer === undefined && mean === 0)
    throw rejection(`None of its ${scores.length} answers matches its label.`)
  if (lowerBound >= (plan.min ?? -Infinity)) return summary
  throw rejection(
    `It scored ${summary}. Less ${plan.standardErrors} standard errors, that is under min (${plan.min}).`,
  )
}

function byScorer(scorer: ModelVersion, key: string | undefined, { signal }: StageContext): Judge {
  return async ({ origin, read }, answer) => {
    const parsed = parsedOrText(answer)
    const pair = [
      decodeText(await read()),
      typeof parsed === 'object' ? textIn(parsed) : answer,
    ] as const
    const reply = await callModel(
      scorer,
      scoreRequest({ id: 'deployment', headers: {} }, scorer, pair, 0),
      signal,
    )
    const message = `The scorer ${scorer.name} gave no score for ${origin}`
    if ('failure' in reply) throw new ServeError('HANDLER_FAILED', message, reply.failure)
    const verdict = textOf(reply.payload)
    const score = scoreIn(parsedOrText(verdict), key)
    if (score !== undefined) return score
    const detail = `It answered ${verdict.slice(0, 200)}. That must be one number, or hold one under score.scoreKey.`
    throw new ServeError('HANDLER_FAILED', message, detail)
  }
}
