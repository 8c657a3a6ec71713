// Finds the score in a reward model's answers.

import { isRecord, parseJsonOr } from '../../src/core/records.js'
import { badRequest } from '../../src/formats/bad-request.js'
import { preview } from '../../src/formats/fields.js'
import type { Parameters } from './parameters.js'

const wrappers = ['outputs', 'result']
const favourable = /^(?:score|reward|positive|label_1|1|yes|good|chosen)$/i

export function scoresIn(verdicts: readonly string[], parameters: Parameters): number[] {
  const answers = verdicts.map((verdict) => unwrapped(parseJsonOr(verdict, verdict)))
  const labels = [...new Set(answers.filter(isRecord).flatMap((answer) => Object.keys(answer)))]
  const isSole = labels.length === 1 && !/^neg/i.test(labels[0] ?? '')
  const label = parameters.reward_label ?? labels.find((it) => isSole || favourable.test(it))
  return answers.map((answer) => {
    const score = isRecord(answer) && label !== undefined ? unwrapped(answer[label]) : answer
    if (typeof score === 'number') return score
    const fix = isRecord(answer)
      ? 'Set reward_label to the key of the score, which each of its answers must hold.'
      : 'It must answer with a number, or with a map of labels to numbers.'
    throw badRequest(
      `The reward_model ${JSON.stringify(parameters.reward_model)} answered ${preview(answer)}. ${fix}`,
    )
  })
}

function unwrapped(value: unknown): unknown {
  if (Array.isArray(value)) return value.length === 1 ? unwrapped(value[0]) : value
  if (!isRecord(value)) return value
  const wrapper = wrappers.find((name) => Object.hasOwn(value, name))
  return wrapper === undefined ? value : unwrapped(value[wrapper])
}
