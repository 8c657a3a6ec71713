// From a detector's outputs to TorchServe's `[{label: box, score}]`.
import type { HandlerContext } from '../../src/core/handler.js'
import type { Tensor, Tensors } from '../../src/core/tensor.js'
import { type Fields, fraction } from '../../src/formats/fields.js'
import { readSomeLabels } from '../classes/labels.js'
import { type Axes, positionInImage } from '../image/geometry.js'
import type { ModelKind } from '../image/model-input.js'
import { floatValues } from '../shared/session.js'
import { findOutputs, outputsSchema } from './outputs.js'

export const detectorSchema = { threshold: fraction, ...outputsSchema }

type Detection = Record<string, number[] | number>

export interface Detector {
  readonly outputs: readonly string[]
  readonly hasBatchAxis: boolean
  readonly settings: Readonly<Record<string, unknown>>
  /** In the model's order. With `axes`, the boxes are taken back to the image's own pixels. */
  detect(outputs: Tensors, axes: Axes | undefined): Detection[]
}

export function loadDetector(
  context: HandlerContext,
  settings: Fields<typeof detectorSchema>,
  sample: Tensors,
  kind: ModelKind,
): Detector {
  const { threshold = 0.5 } = settings
  const names = findOutputs(sample, settings, kind)
  const labels = readSomeLabels(context)

  function labelOf(index: string): string {
    const label = labels.names.get(index) ?? index
    return label === 'score' ? `score (${index})` : label
  }

  return {
    outputs: Object.values(names),
    hasBatchAxis: sample[names.boxes]?.dims.length === 3,
    settings: {
      threshold,
      boxesOutput: names.boxes,
      scoresOutput: names.scores,
      labelsOutput: names.labels,
      labels: labels.source,
    },
    detect(outputs, axes) {
      const boxes = floatValues(outputs[names.boxes])
      const scores = floatValues(outputs[names.scores])
      const classes = classesIn(outputs[names.labels])
      if (boxes.length !== 4 * scores.length || classes.length !== scores.length) {
        throw new Error(
          `The model gave ${boxes.length / 4} boxes, ${scores.length} scores and ${classes.length} labels. Name the right outputs with the handler settings "boxesOutput", "scoresOutput" and "labelsOutput".`,
        )
      }
      const found: Detection[] = []
      for (const [at, score] of scores.entries()) {
        // In float32, as PyTorch compares: there, a score of 0.7 is a little below the number 0.7.
        if (!(Math.fround(score) >= Math.fround(threshold))) continue
        const box = Array.from(boxes.subarray(4 * at, 4 * at + 4), (position, side) =>
          axes ? positionInImage(position, side % 2 ? axes.vertical : axes.horizontal) : position,
        )
        found.push({ [labelOf(String(classes[at]))]: box, score })
      }
      return found
    },
  }
}

function classesIn(tensor: Tensor | undefined): ArrayLike<unknown> {
  return tensor?.type.includes('int') ? tensor.data : floatValues(tensor)
}
