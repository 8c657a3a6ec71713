// What an image model's signature says of its input: the layout, the channels and the size.
import { messageOf } from '../../../src/base/core/errors.js'
import type { Session } from '../../../src/base/core/handler.js'
import type { TensorInputs, Tensors } from '../../../src/base/core/tensor.js'
import { describeTensor, fixedLength, requireSingleRows } from '../loading.js'
import type { Size } from './geometry.js'

export const layouts = ['NCHW', 'NHWC', 'NHW', 'CHW'] as const
export type Layout = (typeof layouts)[number]

const pixelTypes = ['float32', 'float16', 'float64', 'uint8', 'int8', 'int32'] as const

export interface ImageInput {
  readonly name: string
  readonly type: (typeof pixelTypes)[number]
  readonly layout: Layout
  readonly channels: 1 | 3 | undefined
  readonly size: Size | undefined
}

/** What differs between the image handlers. */
export interface ModelKind {
  readonly handler: string
  /** What to do about a model that does not fit. */
  readonly advice: string
  /** How to read an input of three axes whose first is variable. */
  readonly threeAxisLayout: 'NHW' | 'CHW'
}

export function imageInputOf(
  { inputMetadata }: Pick<Session, 'inputMetadata'>,
  chosen: Layout | undefined,
  kind: ModelKind,
): ImageInput {
  const mismatch = new Error(
    `${kind.handler} needs a model with one input, an image of 1 or 3 channels laid out as ${chosen ?? layouts.join(' or ')}. This model takes ${inputMetadata.map(describeTensor).join(', ')}. ${kind.advice}`,
  )
  const [input, ...others] = inputMetadata
  const type = pixelTypes.find((each) => each === input?.type)
  if (!input || !type || others.length > 0) throw mismatch

  const { name, shape } = input
  const layout = chosen ?? guessLayout(shape, kind)
  const lengthOf = (axis: string) => fixedLength(shape[layout.indexOf(axis)])
  const channels = layout === 'NHW' ? 1 : lengthOf('C')
  if (shape.length > 0 && shape.length !== layout.length) throw mismatch
  if (channels !== undefined && channels !== 1 && channels !== 3) throw mismatch
  if (layout !== 'CHW') requireSingleRows(input)

  const [height, width] = [lengthOf('H'), lengthOf('W')]
  return { name, type, layout, channels, size: height && width ? { height, width } : undefined }
}

function guessLayout(shape: readonly (number | string)[], { threeAxisLayout }: ModelKind): Layout {
  if (shape.length === 3) return shape[0] === 3 ? 'CHW' : threeAxisLayout
  const holdsChannels = (axis: number) => shape[axis] === 1 || shape[axis] === 3
  return holdsChannels(3) && !holdsChannels(1) ? 'NHWC' : 'NCHW'
}

export function dimsOf(layout: Layout, channels: number, { height, width }: Size): number[] {
  if (layout === 'NHW') return [1, height, width]
  if (layout === 'CHW') return [channels, height, width]
  return layout === 'NCHW' ? [1, channels, height, width] : [1, height, width, channels]
}

export function sizeOf(layout: Layout, dims: readonly number[]): Size {
  return { height: dims[layout.indexOf('H')] ?? 0, width: dims[layout.indexOf('W')] ?? 0 }
}

/** Shows what the outputs look like. Exporters leave most of their axes unstated, or misstate them. */
export async function runSample(
  session: Session,
  sample: TensorInputs,
  { advice }: ModelKind,
): Promise<Tensors> {
  try {
    return await session.run(sample)
  } catch (error) {
    const shape = Object.values(sample)[0]?.dims.join(', ')
    throw new Error(
      `The model fails on a sample image of shape [${shape}]: ${messageOf(error).trim().replace(/\.$/, '')}. If it takes one size only, give that as the handler setting "resize". ${advice}`,
    )
  }
}
