// Models that give final boxes, scores and labels, as torchvision's do. The response is TorchServe's.

import type { HandlerContext, Session } from '../../src/base/core/handler.js'
import type { Tensor, Tensors } from '../../src/base/core/tensor.js'
import { readLabelMap } from '../shared/classification/labels.js'
import { type Axes, positionInImage } from '../shared/image/geometry.js'
import { imageInputOf, type ModelKind, runSample } from '../shared/image/model-input.js'
import { imageReader } from '../shared/image/reader.js'
import { planTransform } from '../shared/image/transform.js'
import { describeTensor, floatValues, requireSession } from '../shared/loading.js'
import { type Detector, refuseSettings, type Settings, suppressionKeys } from './detector.js'

const kind: ModelKind = {
  handler: 'object_detector',
  advice:
    'It serves DETR models with their config.json, and YOLO models as Ultralytics exports them. Export a torchvision detector on one image: torch.onnx.export(model.eval(), ([image],), "model.onnx", input_names=["image"], dynamic_axes={"image": [1, 2]}, dynamo=False).',
  threeAxisLayout: 'CHW',
}

/** An image that is not resized takes 12 bytes a pixel as a tensor, and the model copies that. */
const maxUnresizedPixels = 25_000_000

const labelsName = /label|class(?!.?score)/i

/** A raw head has no output that could hold each box's class. */
export function givesLabels({ outputMetadata }: Session, { labelsOutput }: Settings): boolean {
  return outputMetadata.some(
    ({ name, type }) => name === labelsOutput || type.includes('int') || labelsName.test(name),
  )
}

export async function loadTorchvision(
  context: HandlerContext,
  settings: Settings,
): Promise<Detector> {
  refuseSettings(settings, suppressionKeys, 'a model that gives final boxes')
  const session = requireSession(context)
  const input = imageInputOf(session, settings.layout, kind)
  // torchvision's detectors resize and normalise inside the model.
  const transform = planTransform(context, input, settings, {
    resize: input.size ? { ...input.size, fit: 'stretch' } : false,
    crop: false,
    mean: [0],
    std: [1],
  })
  const maxPixels = settings.maxPixels ?? maxUnresizedPixels
  const pixelLimits =
    transform.resize || transform.crop ? {} : { maxPixels, maxTensorPixels: maxPixels }
  const reader = imageReader(input, transform, { ...settings, ...pixelLimits })
  const names = findOutputs(await runSample(session, reader.samples[0], kind), settings)
  const labels = readLabelMap(context)

  function labelOf(index: string): string {
    const label = labels.names.get(index) ?? index
    return label === 'score' ? `score (${index})` : label
  }

  /** In the model's order. */
  function detect(outputs: Tensors, axes: Axes, threshold: number) {
    const boxes = floatValues(outputs[names.boxes])
    const scores = floatValues(outputs[names.scores])
    const labelTensor = outputs[names.labels]
    const classes = labelTensor?.type.includes('int') ? labelTensor.data : floatValues(labelTensor)
    if (boxes.length !== 4 * scores.length || classes.length !== scores.length) {
      throw new Error(
        `The model gave ${boxes.length / 4} boxes, ${scores.length} scores and ${classes.length} labels. Name the right outputs with the handler settings "boxesOutput", "scoresOutput" and "labelsOutput".`,
      )
    }
    const detections = []
    for (const [at, score] of scores.entries()) {
      // In float32, as PyTorch compares: there, a score of 0.7 is a little below the number 0.7.
      if (!(Math.fround(score) >= Math.fround(threshold))) continue
      const box = Array.from(boxes.subarray(4 * at, 4 * at + 4), (position, side) =>
        positionInImage(position, side % 2 ? axes.vertical : axes.horizontal),
      )
      detections.push({ [labelOf(String(classes[at]))]: box, score })
    }
    return detections
  }

  return {
    input,
    reader,
    outputs: Object.values(names),
    threshold: 0.5,
    settings: {
      boxesOutput: names.boxes,
      scoresOutput: names.scores,
      labelsOutput: names.labels,
      labels: labels.source,
    },
    detect,
  }
}

type Role = 'boxes' | 'scores' | 'labels'
type Test = (tensor: Tensor, name: string) => boolean

/**
 * Finds the boxes, scores and labels among the outputs, by type and shape. Names only break ties:
 * exporters number the outputs, and since SSD orders them unlike Faster R-CNN, the common
 * output_names list puts "labels" on its scores.
 */
function findOutputs(sample: Tensors, settings: Settings): Record<Role, string> {
  const outputs = Object.entries(sample)
  const taken = new Set<string>()

  function choose(role: Role, expected: string, ...tests: Test[]): string {
    const named = settings[`${role}Output`]
    const open = outputs.filter(([name]) =>
      named === undefined ? !taken.has(name) : name === named,
    )
    for (const fits of tests) {
      const names = open.filter(([name, tensor]) => fits(tensor, name)).map(([name]) => name)
      const chosen = names.find((name) => name.toLowerCase().includes(role)) ?? names[0]
      if (chosen === undefined) continue
      taken.add(chosen)
      return chosen
    }
    const given = outputs.map(([name, { type, dims }]) =>
      describeTensor({ name, type, shape: dims }),
    )
    const problem = `${kind.handler} needs an output of ${role}, ${expected}. For a sample image, this model gives ${given.join(', ')}.`
    throw new Error(
      named === undefined
        ? `${problem} ${kind.advice}`
        : `${problem} Correct the handler setting "${role}Output", which is ${named}.`,
    )
  }

  const boxes = choose('boxes', 'floats of shape [objects, 4] or [1, objects, 4]', holdsBoxes)
  const objects = sample[boxes]?.dims.slice(0, -1).join()
  const isPerObject = ({ dims }: Tensor): boolean => dims.join() === objects
  const holdsIntegers: Test = (tensor) => isPerObject(tensor) && tensor.type.includes('int')
  const holdsFloats: Test = (tensor) => isPerObject(tensor) && tensor.type.startsWith('float')
  // Only a name can tell labels that are floats from scores.
  const holdsFloatLabels: Test = (tensor, name) =>
    holdsFloats(tensor, name) &&
    (name === settings.labelsOutput || (name !== settings.scoresOutput && labelsName.test(name)))
  const labels = choose('labels', 'one integer for each box', holdsIntegers, holdsFloatLabels)
  return { boxes, labels, scores: choose('scores', 'one float for each box', holdsFloats) }
}

function holdsBoxes({ type, dims }: Tensor): boolean {
  const isOneImage = dims.length === 2 || (dims.length === 3 && dims[0] === 1)
  return type.startsWith('float') && isOneImage && dims.at(-1) === 4
}
