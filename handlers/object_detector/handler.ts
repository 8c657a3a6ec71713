import type { Tensor, Tensors } from '../../src/base/core/tensor.js'
import { fraction, text } from '../../src/base/core/values.js'
import type { Fields } from '../../src/base/formats/fields.js'
import { readLabelMap } from '../shared/classification/labels.js'
import { type Axes, outputSize, positionInImage } from '../shared/image/geometry.js'
import { imageInputOf, type ModelKind, runSample } from '../shared/image/model-input.js'
import { imageReader, imageSchema } from '../shared/image/reader.js'
import { planTransform } from '../shared/image/transform.js'
import {
  describeTensor,
  floatValues,
  handlerFrom,
  readSettings,
  requireSession,
} from '../shared/loading.js'

const schema = {
  ...imageSchema,
  threshold: fraction,
  boxesOutput: text,
  scoresOutput: text,
  labelsOutput: text,
}

const kind: ModelKind = {
  handler: 'object_detector',
  advice:
    'Export a torchvision detector on one image: torch.onnx.export(model.eval(), ([image],), "model.onnx", input_names=["image"], dynamic_axes={"image": [1, 2]}, dynamo=False).',
  threeAxisLayout: 'CHW',
}

/** An image that is not resized takes 12 bytes a pixel as a tensor, and the model copies that. */
const maxUnresizedPixels = 25_000_000

export default handlerFrom(async (context) => {
  const session = requireSession(context)
  const settings = readSettings(context, schema)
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
  const [sample] = reader.samples
  const sampleOutputs = await runSample(session, sample, kind)
  const names = findOutputs(sampleOutputs, settings)
  const hasBatchAxis = sampleOutputs[names.boxes]?.dims.length === 3
  const labels = readLabelMap(context)
  const { threshold = 0.5 } = settings

  function labelOf(index: string): string {
    const label = labels.names.get(index) ?? index
    return label === 'score' ? `score (${index})` : label
  }

  /** In the model's order. With `axes`, the boxes are mapped back to the image's own pixels. */
  function detect(outputs: Tensors, axes: Axes | undefined) {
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
        axes ? positionInImage(position, side % 2 ? axes.vertical : axes.horizontal) : position,
      )
      detections.push({ [labelOf(String(classes[at]))]: box, score })
    }
    return detections
  }

  return {
    declaration: {
      outputs: Object.values(names),
      // One sample turns default batching off: whole photographs seldom share a size, and are large.
      samples: hasBatchAxis && !outputSize(transform) ? [sample] : reader.samples,
      settings: {
        ...reader.settings,
        threshold,
        boxesOutput: names.boxes,
        scoresOutput: names.scores,
        labelsOutput: names.labels,
        labels: labels.source,
      },
    },
    async preprocess(request) {
      const { tensors, axes } = await reader.read(request)
      request.state.axes = axes
      return tensors
    },
    postprocess: (outputs, { state }) => detect(outputs, state.axes as Axes | undefined),
  }
})

type Role = 'boxes' | 'scores' | 'labels'
type Test = (tensor: Tensor, name: string) => boolean

/**
 * Finds the boxes, scores and labels among the outputs, by type and shape. Names only break ties:
 * exporters number the outputs, and since SSD orders them unlike Faster R-CNN, the common
 * output_names list puts "labels" on its scores.
 */
function findOutputs(sample: Tensors, settings: Fields<typeof schema>): Record<Role, string> {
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
    (name === settings.labelsOutput ||
      (name !== settings.scoresOutput && /label|class(?!.?score)/i.test(name)))
  const labels = choose('labels', 'one integer for each box', holdsIntegers, holdsFloatLabels)
  return { boxes, labels, scores: choose('scores', 'one float for each box', holdsFloats) }
}

function holdsBoxes({ type, dims }: Tensor): boolean {
  const isOneImage = dims.length === 2 || (dims.length === 3 && dims[0] === 1)
  return type.startsWith('float') && isOneImage && dims.at(-1) === 4
}
