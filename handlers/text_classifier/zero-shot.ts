// Classifies a text by any labels, with a model that tells whether one text entails another.
import { badRequest } from '../../src/base/core/errors.js'
import { flag, text, valueType } from '../../src/base/core/values.js'
import type { Fields } from '../../src/base/formats/fields.js'
import { preview } from '../../src/base/formats/messages.js'
import { activations, type loadClassifier } from '../shared/classification/classifier.js'
import { floatValues } from '../shared/loading.js'
import type { Encoder } from '../shared/text/encoder.js'
import { type Plan, planEach } from '../shared/text/plan.js'
import { type Item, requestSchema } from '../shared/text/request.js'
import { TokenizedText } from '../shared/text/tokenized-text.js'
import { readTemplate, truncated } from '../shared/text/windows.js'

const candidates = valueType('a list of labels, or a text with commas between them', (raw) => {
  const given: unknown =
    typeof raw === 'string' ? raw.split(',').flatMap((it) => it.trim() || []) : raw
  const isValid = Array.isArray(given) && given.length > 0
  return isValid && given.every((it) => typeof it === 'string') ? given : undefined
})

export const schema = {
  ...requestSchema,
  candidate_labels: candidates,
  hypothesis_template: text,
  multi_label: flag,
}

type Options = Fields<typeof schema>
type Classifier = Awaited<ReturnType<typeof loadClassifier>>

export function asksForZeroShot(options: Options): boolean {
  const { candidate_labels, hypothesis_template, multi_label } = options
  return (candidate_labels ?? hypothesis_template ?? multi_label) !== undefined
}

export async function loadZeroShot(encoder: Encoder, classifier: Classifier) {
  const { tokenizer } = encoder
  const { maxLength, maxTexts, maxCharacters } = encoder.settings
  const entailment = classifier.labels.findIndex((it) => it.toLowerCase().startsWith('entail'))
  // As transformers' pipeline has it, whatever that class is called.
  const contradiction = entailment === 0 ? classifier.labels.length - 1 : 0
  const obstacle = obstacleIn(classifier, entailment)
  if (obstacle !== undefined) {
    const plan = (): never => {
      throw badRequest(`This model cannot classify by candidate_labels: ${obstacle}`)
    }
    return { isPossible: false, plan }
  }
  const template = await readTemplate(tokenizer, 'pair')

  async function hypothesesOf(labels: readonly string[], pattern: string): Promise<number[][]> {
    const parts = partsOf(pattern)
    const characters = labels.reduce(
      (sum, it) => sum + pattern.length + it.length * (parts.length - 1),
      0,
    )
    if (characters > maxCharacters) {
      throw badRequest(
        `The hypotheses have about ${characters} characters, and the limit is ${maxCharacters}. Shorten candidate_labels or hypothesis_template.`,
      )
    }
    const hypotheses: number[][] = []
    for (const label of labels) {
      const tokens = await TokenizedText.of(parts.join(label), tokenizer)
      if (tokens.length + template.overhead >= maxLength) {
        throw badRequest(
          `The hypothesis for the label ${preview(label)} has ${tokens.length} tokens, which leaves the text none of the model's ${maxLength}. Shorten the label or hypothesis_template.`,
        )
      }
      hypotheses.push(tokens.ids())
    }
    return hypotheses
  }

  async function plan(input: Item | Item[], options: Options): Promise<Plan<number>> {
    const { candidate_labels: labels, hypothesis_template = 'This example is {}.' } = options
    if (labels === undefined)
      throw badRequest('hypothesis_template and multi_label need candidate_labels beside them.')
    const pairs = Math.max(1, [input].flat().length) * labels.length
    if (pairs > maxTexts) {
      throw badRequest(
        `The texts and candidate_labels make ${pairs} pairs, and the limit is ${maxTexts}. Send fewer, or raise the handler setting "maxTexts".`,
      )
    }
    const hypotheses = await hypothesesOf(labels, hypothesis_template)
    const longest = hypotheses.reduce((most, { length }) => Math.max(most, length), 0)
    const isEachAlone = options.multi_label === true || labels.length === 1
    const prompt = encoder.promptFor(options)

    return planEach(input, async (item) => {
      if (item.pair !== undefined)
        throw badRequest('candidate_labels is for one text, but got a pair of texts.')
      if (item.text === '') throw badRequest('The text is empty.')
      const premise = await TokenizedText.of(prompt + item.text, tokenizer)
      const { truncate, side } = encoder.truncationOf(item, options)
      const length = premise.length + longest + template.overhead
      if (length > maxLength && !truncate) {
        throw badRequest(
          `The text and its longest hypothesis have ${length} tokens, and the model's limit is ${maxLength}. Shorten it, or have it cut with "truncate": true, in the request's JSON or as a handler setting.`,
        )
      }
      return {
        rows: hypotheses.map((hypothesis) => {
          // Only the text is cut, since the hypothesis ends with the label.
          const room = maxLength - template.overhead - hypothesis.length
          const kept = premise.ids(truncated(premise.length, room, side))
          return {
            inputs: encoder.tensorsOf(template.fill(kept, hypothesis)),
            read(outputs) {
              const logits = floatValues(outputs[classifier.output])
              const against = isEachAlone ? logits[contradiction] : 0
              const logit = Number(logits[entailment]) - Number(against)
              if (Number.isNaN(logit)) throw new Error('The model gave NaN for this input.')
              return logit
            },
          }
        }),
        combine(logits) {
          const activation = isEachAlone ? activations.sigmoid : activations.softmax
          const scoreOf = activation(Float64Array.from(logits))
          const ranked = logits
            .map((logit, at) => ({ label: labels[at], score: scoreOf(logit) }))
            .sort((one, other) => one.score - other.score)
            .reverse()
          return {
            sequence: item.text,
            labels: ranked.map(({ label }) => label),
            scores: ranked.map(({ score }) => score),
          }
        },
      }
    })
  }
  return { isPossible: true, plan }
}

function obstacleIn({ labels, givesLogits, output }: Classifier, entailment: number) {
  if (entailment < 0 || labels.length < 2) {
    return `that needs a class "entailment" and one against it, but it has ${preview(labels)}. If it was trained for NLI, name its classes in config.json or index_to_name.json.`
  }
  if (givesLogits) return undefined
  return `that needs logits, but its output ${output} holds probabilities. Export it without the last activation.`
}

/** The text around each place for the label, in the syntax of Python's `str.format`. */
function partsOf(pattern: string): string[] {
  const parts: string[] = []
  const fields = new Set<string>()
  let part = ''
  for (const [piece] of pattern.matchAll(/\{\{|\}\}|\{0?\}|[{}]|[^{}]+/g)) {
    if (piece === '{{' || piece === '}}') part += piece[0]
    else if (!/[{}]/.test(piece)) part += piece
    else {
      fields.add(piece)
      parts.push(part)
      part = ''
    }
  }
  const isValid =
    fields.size === 1 && (fields.has('{0}') || (fields.has('{}') && parts.length === 1))
  if (isValid) return [...parts, part]
  throw badRequest(
    `hypothesis_template must have one {} where the label goes, as in "This example is {}.", and any other brace doubled. It is ${preview(pattern)}.`,
  )
}
