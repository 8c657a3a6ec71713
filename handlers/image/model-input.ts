import type { Session } from '../../src/core/handler.js'
import { describeTensor, fixedLength, requireSingleRows } from '../shared/session.js'
import type { Size } from './pixels.js'

export const layouts = ['NCHW', 'NHWC', 'NHW'] as const
export type Layout = (typeof layouts)[number]

const pixelTypes = ['float32', 'float16', 'float64', 'uint8', 'int8', 'int32'] as const

/** What the model's signature says about the image that it takes. */
export interface ImageInput {
  readonly name: string
  readonly type: (typeof pixelTypes)[number]
  readonly layout: Layout
  readonly channels: 1 | 3 | undefined
  readonly size: Size | undefined
}

export function imageInputOf({ inputMetadata }: Session, chosen: Layout | undefined): ImageInput {
  const refusal = new Error(
    `image_classifier needs a model with one input, an image of 1 or 3 channels laid out as ${chosen ?? layouts.join(' or ')}. This model takes ${inputMetadata.map(describeTensor).join(', ')}. Use the tensor handler, or one of your own.`,
  )
  const [input, ...others] = inputMetadata
  const type = pixelTypes.find((each) => each === input?.type)
  if (!input || !type || others.length > 0) throw refusal

  const { name, shape } = input
  const layout = chosen ?? guessLayout(shape)
  const lengthOf = (axis: string) => fixedLength(shape[layout.indexOf(axis)])
  const channels = layout === 'NHW' ? 1 : lengthOf('C')
  if (shape.length > 0 && shape.length !== layout.length) throw refusal
  if (channels !== undefined && channels !== 1 && channels !== 3) throw refusal
  requireSingleRows(input)

  const [height, width] = [lengthOf('H'), lengthOf('W')]
  return { name, type, layout, channels, size: height && width ? { height, width } : undefined }
}

function guessLayout(shape: readonly (number | string)[]): Layout {
  if (shape.length === 3) return 'NHW'
  const holdsChannels = (axis: number) => shape[axis] === 1 || shape[axis] === 3
  return holdsChannels(3) && !holdsChannels(1) ? 'NHWC' : 'NCHW'
}

export function dimsOf(layout: Layout, channels: number, { height, width }: Size): number[] {
  if (layout === 'NHW') return [1, height, width]
  return layout === 'NCHW' ? [1, channels, height, width] : [1, height, width, channels]
}
