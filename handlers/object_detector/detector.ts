// What the handler asks of each family of detectors.

import type { TensorInputs, Tensors } from '../../src/base/core/tensor.js'
import { fraction, text, wholeNumber } from '../../src/base/core/values.js'
import type { Fields } from '../../src/base/formats/fields.js'
import type { Axes } from '../shared/image/geometry.js'
import type { ImageInput } from '../shared/image/model-input.js'
import { type imageReader, imageSchema } from '../shared/image/reader.js'

export const schema = {
  ...imageSchema,
  threshold: fraction,
  boxesOutput: text,
  scoresOutput: text,
  labelsOutput: text,
  iouThreshold: fraction,
  maxDetections: wholeNumber(1, 3000),
}

export type Settings = Fields<typeof schema>

export const outputKeys = ['boxesOutput', 'scoresOutput', 'labelsOutput'] as const
export const suppressionKeys = ['iouThreshold', 'maxDetections'] as const

export interface Detector {
  readonly input: ImageInput
  readonly reader: ReturnType<typeof imageReader>
  readonly outputs: readonly string[]
  /** The default of the model's own library. */
  readonly threshold: number
  /** For `handlerSettings`. */
  readonly settings: Readonly<Record<string, unknown>>
  /** Adds the inputs that the model takes beside the image. */
  readonly complete?: (image: TensorInputs) => TensorInputs
  /** The response, with boxes in the pixels of the image that `axes` were made for. */
  detect(outputs: Tensors, axes: Axes, threshold: number): unknown[]
}

/** As transformers' pipeline gives it. */
export interface Detection {
  readonly label: string
  readonly score: number
  readonly box: Readonly<Record<'xmin' | 'ymin' | 'xmax' | 'ymax', number>>
}

export function refuseSettings(
  settings: Settings,
  keys: readonly (keyof Settings)[],
  model: string,
): void {
  const key = keys.find((each) => settings[each] !== undefined)
  if (key) throw new Error(`The handler setting "${key}" does not apply to ${model}. Remove it.`)
}

/** In float32, as PyTorch compares. A NaN must not pass for an image with no objects. */
export function isAbove(score: number, threshold: number): boolean {
  if (Number.isNaN(score)) throw new Error('The model gave NaN for this input.')
  return Math.fround(score) > Math.fround(threshold)
}
