// What the image and text classifiers share: from scores to `{label: probability}`.
import { badRequest } from '../../../src/base/core/errors.js'
import type {
  Activation as GraphActivation,
  HandlerContext,
} from '../../../src/base/core/handler.js'
import type { TensorInputs, Tensors } from '../../../src/base/core/tensor.js'
import { count, oneOf, text } from '../../../src/base/core/values.js'
import type { Fields } from '../../../src/base/formats/fields.js'
import type { RouteOptions } from '../../../src/base/formats/route-options.js'
import { chooseOutput, floatValues, requireSession } from '../loading.js'
import { pickJsonFields } from '../model-files.js'
import { readLabels } from './labels.js'

export const classifierSchema = {
  output: text,
  activation: oneOf('softmax', 'sigmoid', 'none'),
  topK: count,
}

/** Runs the model on `samples` to learn how many classes it has. */
export async function loadClassifier(
  context: HandlerContext,
  settings: Fields<typeof classifierSchema>,
  samples: readonly TensorInputs[],
  /** What the model's own files want done with its logits. */
  stated?: Activation,
) {
  const session = requireSession(context)
  const output = chooseOutput(session, settings.output, ['logits'])
  const sampleScores = []
  for (const sample of samples) {
    const tensor = (await session.run(sample, [output]))[output]
    if (tensor && tensor.dims.filter((length) => length > 1).length > 1) {
      throw new Error(
        `The output ${output} has shape [${tensor.dims.join(', ')}], but a classifier gives one score per class. Name another with the handler setting "output", or use another handler.`,
      )
    }
    sampleScores.push(floatValues(tensor))
  }

  const classes = sampleScores[0]?.length ?? 0
  const labels = readLabels(context, classes)
  const topK = Math.min(settings.topK ?? classes, classes)
  const afterGraph = activationAfter(session.activationOf(output), sampleScores)
  const activation =
    settings.activation ?? afterGraph ?? stated ?? activationOfLogits(context.modelDir, classes)

  return {
    output,
    labels: labels.names,
    givesLogits: afterGraph === undefined,
    settings: { output, activation, topK, classes, labels: labels.source },
    /** A Map, because an object would reorder labels that look like integers. */
    classify(outputs: Tensors, asked: RouteOptions = {}): Map<string, number> {
      if (asked.function_to_apply && afterGraph) {
        throw badRequest(
          "The model's graph gives no logits, so raw_scores and function_to_apply cannot be applied. Leave them out.",
        )
      }
      const scores = floatValues(outputs[output])
      const probabilityOf = activations[asked.function_to_apply ?? activation](scores)
      const result = new Map<string, number>()
      for (const { index, score } of highestScores(scores, asked.top_k ?? topK)) {
        const label = labels.names[index] ?? String(index)
        // Two classes may share a label, as ImageNet's bird and machine share "crane".
        result.set(result.has(label) ? `${label} (${index})` : label, probabilityOf(score))
      }
      return result
    },
  }
}

/** The choice that the pipelines of transformers make. */
function activationOfLogits(modelDir: string, classes: number): Activation {
  const { problem_type } = pickJsonFields(modelDir, 'config.json', { problem_type: text })
  if (problem_type === 'regression') return 'none'
  return problem_type === 'multi_label_classification' || classes === 1 ? 'sigmoid' : 'softmax'
}

type Scores = Float32Array | Float64Array

/** Each takes all the scores of one input, and gives the function from a score to its probability. */
export const activations = {
  softmax(scores: Scores) {
    let highest = -Infinity
    for (const score of scores) highest = Math.max(highest, score)
    let total = 0
    for (const score of scores) total += Math.exp(score - highest)
    return (score: number) => Math.exp(score - highest) / total
  },
  sigmoid: () => (score: number) => 1 / (1 + Math.exp(-score)),
  none: () => (score: number) => score,
} satisfies Record<string, (scores: Scores) => (score: number) => number>

export type Activation = keyof typeof activations

/** What is left to apply after the graph's own activation. Undefined for logits. */
export function activationAfter(
  inGraph: GraphActivation | undefined,
  samples: readonly Scores[],
): Activation | undefined {
  if (inGraph === 'log_softmax') return 'softmax'
  if (inGraph !== undefined && inGraph !== 'tanh') return 'none'
  // Some weights make probabilities with no operator to show it, as a forest's leaves do.
  const vary = new Set(samples.map((scores) => scores.join())).size > 1
  return vary && samples.every(areProbabilities) ? 'none' : undefined
}

/** The tolerance allows for a softmax in half precision. */
function areProbabilities(scores: Scores): boolean {
  let total = 0
  for (const score of scores) {
    if (!(score >= 0)) return false
    total += score
  }
  return scores.length > 1 && Math.abs(total - 1) < 0.005
}

/** The `limit` highest scores with their indices, highest first. Ties keep their order. */
export function highestScores(scores: Scores, limit: number): { index: number; score: number }[] {
  const best: { index: number; score: number }[] = []
  let lowestKept = -Infinity
  for (let index = 0; index < scores.length; index++) {
    const score = scores[index] as number
    if (Number.isNaN(score)) throw new Error('The model gave NaN for this input.')
    if (best.length === limit && score <= lowestKept) continue
    best.splice(best.findLastIndex((kept) => kept.score >= score) + 1, 0, { index, score })
    if (best.length > limit) best.pop()
    lowestKept = best.at(-1)?.score ?? lowestKept
  }
  return best
}
