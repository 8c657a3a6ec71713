// DETR and its successors, which give class logits and a box for each of their queries. The
// response is that of transformers' object-detection pipeline.

import type { HandlerContext, Session } from '../../src/base/core/handler.js'
import {
  elementCount,
  numericArrays,
  type TensorInputs,
  type TensorMetadata,
  type Tensors,
} from '../../src/base/core/tensor.js'
import { activations } from '../shared/classification/classifier.js'
import { readLabelMap } from '../shared/classification/labels.js'
import { type Axes, type Axis, positionInImage, type Size } from '../shared/image/geometry.js'
import { imageInputOf, type ModelKind, runSample, sizeOf } from '../shared/image/model-input.js'
import { readModelType } from '../shared/image/processor-files.js'
import { imageReader } from '../shared/image/reader.js'
import { explainMissingProcessor, planTransform } from '../shared/image/transform.js'
import { fixedLength, floatValues, requireSession } from '../shared/loading.js'
import {
  type Detection,
  type Detector,
  isAbove,
  outputKeys,
  refuseSettings,
  type Settings,
  suppressionKeys,
} from './detector.js'

const kind: ModelKind = {
  handler: 'object_detector',
  advice: 'Export it with optimum-cli export onnx --task object-detection.',
  threeAxisLayout: 'CHW',
}

interface Match {
  readonly query: number
  readonly index: number
  readonly score: number
}

type Logits = ReturnType<typeof floatValues>
type Head = (logits: Logits, queries: number, threshold: number) => Match[]

/** Each query's best class, in the order of the queries. The last class is "no object". */
const softmaxHead: Head = (logits, queries, threshold) => {
  const classes = logits.length / queries
  return Array.from({ length: queries }, (_, query) => {
    const row = logits.subarray(query * classes, (query + 1) * classes)
    let index = 0
    for (let other = 1; other < classes - 1; other++)
      if ((row[other] as number) > (row[index] as number)) index = other
    return { query, index, score: activations.softmax(row)(row[index] as number) }
  }).filter(({ score }) => isAbove(score, threshold))
}

/** The best pairs of a query and a class, best first: `limit` of them, or as many as queries. */
function sigmoidHead(limit?: number): Head {
  const sigmoid = activations.sigmoid()
  return (logits, queries, threshold) => {
    const classes = logits.length / queries
    const matches: Match[] = []
    for (let at = 0; at < logits.length; at++) {
      const score = sigmoid(logits[at] as number)
      if (isAbove(score, threshold))
        matches.push({ query: Math.floor(at / classes), index: at % classes, score })
    }
    return matches.sort((one, other) => other.score - one.score).slice(0, limit ?? queries)
  }
}

/** By `model_type`, since the graph does not show how its logits are to be read. */
const heads = new Map<string | undefined, Head>([
  ['conditional_detr', sigmoidHead(100)],
  ['d_fine', sigmoidHead()],
  ['deformable_detr', sigmoidHead(100)],
  ['detr', softmaxHead],
  ['rt_detr', sigmoidHead()],
  ['rt_detr_v2', sigmoidHead()],
  ['table-transformer', softmaxHead],
  ['yolos', softmaxHead],
])

const outputs = ['logits', 'pred_boxes']

/** A strip stays small when it is resized, where a square would add seconds to each start. */
const sampleSize = { height: 100, width: 1000 }

export function isDetr({ outputNames }: Session): boolean {
  return outputs.every((name) => outputNames.includes(name))
}

export async function loadDetr(context: HandlerContext, settings: Settings): Promise<Detector> {
  const modelType = readModelType(context)
  const head = requireHead(modelType)
  refuseSettings(settings, [...outputKeys, ...suppressionKeys], `a ${modelType} model`)
  const problem = explainMissingProcessor(context, settings)
  if (problem) throw new Error(problem)

  const session = requireSession(context)
  const mask = session.inputMetadata.find(({ name }) => name === 'pixel_mask')
  const inputMetadata = session.inputMetadata.filter((each) => each !== mask)
  const input = imageInputOf({ inputMetadata }, settings.layout, kind)
  const transform = planTransform(context, input, settings, { crop: false })
  const reader = imageReader(input, transform, { ...settings, sampleSize })
  const complete = (image: TensorInputs): TensorInputs => ({
    ...image,
    ...(mask && fullMask(mask, sizeOf(input.layout, image[input.name]?.dims ?? []))),
  })
  requireShapes(await runSample(session, complete(reader.samples[0]), kind))
  const labels = readLabelMap(context)

  function detect(results: Tensors, { horizontal, vertical }: Axes, threshold: number) {
    const boxes = floatValues(results.pred_boxes)
    const matches = head(floatValues(results.logits), boxes.length / 4, threshold)
    return matches.map(({ query, index, score }): Detection => {
      const [x = 0, y = 0, width = 0, height = 0] = boxes.subarray(4 * query, 4 * query + 4)
      const box = {
        xmin: pixelAt(x - width / 2, horizontal),
        ymin: pixelAt(y - height / 2, vertical),
        xmax: pixelAt(x + width / 2, horizontal),
        ymax: pixelAt(y + height / 2, vertical),
      }
      return { label: labels.names.get(String(index)) ?? String(index), score, box }
    })
  }

  return {
    input,
    reader,
    outputs,
    threshold: 0.5,
    settings: { modelType, labels: labels.source },
    complete,
    detect,
  }
}

function requireHead(modelType: string | undefined): Head {
  const head = heads.get(modelType)
  if (head) return head
  const supported = `These are supported: ${[...heads.keys()].join(', ')}.`
  throw new Error(
    modelType === undefined
      ? `The model gives logits and pred_boxes, and only the model_type in its config.json can say how to read them. Add that file and preprocessor_config.json. ${supported}`
      : `${kind.handler} cannot read the outputs of a ${modelType} model. Use a handler of your own. ${supported}`,
  )
}

function requireShapes({ logits, pred_boxes }: Tensors): void {
  const [scores = [], boxes = []] = [logits?.dims, pred_boxes?.dims]
  if (scores.length === 3 && boxes.join() === [1, scores[1], 4].join()) return
  throw new Error(
    `Expected logits of shape [1, queries, classes] and pred_boxes of shape [1, queries, 4], but the model gives [${scores.join(', ')}] and [${boxes.join(', ')}]. ${kind.advice}`,
  )
}

/** No pixel is padding. The model scales the mask, so some exports fix its size. */
function fullMask({ name, type, shape }: TensorMetadata, { height, width }: Size): TensorInputs {
  if (type === 'string' || type === 'float16')
    throw new Error(`The input ${name} must hold integers, not ${type}. ${kind.advice}`)
  const dims = [1, fixedLength(shape[1]) ?? height, fixedLength(shape[2]) ?? width]
  const data = new numericArrays[type](elementCount(dims))
  if (data instanceof BigInt64Array || data instanceof BigUint64Array) data.fill(1n)
  else data.fill(1)
  return { [name]: { type, data, dims } }
}

/** The pipeline works in float32, cuts the fraction off, and lets a box reach past the image. */
function pixelAt(fraction: number, axis: Axis): number {
  return Math.trunc(Math.fround(positionInImage(Math.fround(fraction) * axis.length, axis)))
}
