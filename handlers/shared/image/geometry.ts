// Sizes and offsets, rounded as torchvision, timm, transformers and Ultralytics round them.

import { badRequest } from '../../../src/base/core/errors.js'

export interface Size {
  readonly height: number
  readonly width: number
}

/** An 8-bit image, row by row, with each pixel's channels side by side. */
export interface Pixels extends Size {
  readonly channels: 1 | 3
  readonly data: Uint8Array | Uint8ClampedArray
}

export interface Resize extends Size {
  /**
   * `cover` keeps the aspect ratio, so one side may come out longer. `letterbox` keeps it too, and
   * pads the side that comes out shorter.
   */
  readonly fit: 'cover' | 'stretch' | 'letterbox'
  /** With `cover`, the image is made smaller where its long side would pass this. */
  readonly longest?: number
  /** With `longest`, sides are rounded down to a multiple of this. A letterbox pads only up to one. */
  readonly multiple?: number
}

export interface Geometry {
  readonly resize: Resize | false
  readonly crop: Size | false
  /** Where an odd margin puts the crop: torchvision rounds to even, transformers down. */
  readonly cropRounding: 'even' | 'down'
}

/**
 * An axis of `source` pixels is scaled to `scaled`, of which `length` from `offset` are kept. In a
 * letterbox, those reach past both ends.
 */
export interface Axis {
  readonly source: number
  readonly scaled: number
  readonly offset: number
  readonly length: number
}

export type Axes = Record<'horizontal' | 'vertical', Axis>

export function square(side: number): Size {
  return { height: side, width: side }
}

/** Undefined if it depends on the image. */
export function outputSize({ resize, crop }: Geometry): Size | undefined {
  if (crop || !resize) return crop || undefined
  const isFixed = resize.fit === 'letterbox' ? !resize.multiple : resize.fit === 'stretch'
  return isFixed ? resize : undefined
}

/** `maxTensorPixels` limits the tensor where its size follows the image's. */
export function axesOf(image: Size, geometry: Geometry, maxTensorPixels: number): Axes {
  if (geometry.resize && geometry.resize.fit === 'letterbox')
    return letterboxAxes(image, geometry.resize)
  const scaled = geometry.resize ? scaledSize(image, geometry.resize) : image
  const kept = geometry.crop || scaled
  if (kept.height > scaled.height || kept.width > scaled.width) {
    throw badRequest(
      `The image is ${image.width} x ${image.height}, but must be at least ${kept.width} x ${kept.height}.`,
    )
  }
  if (!outputSize(geometry) && kept.height * kept.width > maxTensorPixels) {
    throw badRequest(
      `The image would reach the model as ${kept.width} x ${kept.height}, which is over ${maxTensorPixels} pixels. Crop or shrink it.`,
    )
  }
  const axis = (side: keyof Size): Axis => {
    const margin = scaled[side] - kept[side]
    const roundsUp = geometry.cropRounding === 'even' && margin % 4 === 3
    const offset = Math.floor(margin / 2) + (roundsUp ? 1 : 0)
    return { source: image[side], scaled: scaled[side], offset, length: kept[side] }
  }
  return { horizontal: axis('width'), vertical: axis('height') }
}

function letterboxAxes(image: Size, target: Resize): Axes {
  const ratio = Math.min(target.height / image.height, target.width / image.width)
  const axis = (side: keyof Size): Axis => {
    const scaled = Math.max(1, roundToEven(image[side] * ratio))
    const padding = (target[side] - scaled) % (target.multiple ?? Infinity)
    const offset = -Math.floor(padding / 2)
    return { source: image[side], scaled, offset, length: scaled + padding }
  }
  return { horizontal: axis('width'), vertical: axis('height') }
}

/** The axes of an image that reaches the model as it is. */
export function wholeAxes({ height, width }: Size): Axes {
  const axis = (source: number): Axis => ({ source, scaled: source, offset: 0, length: source })
  return { horizontal: axis(width), vertical: axis(height) }
}

/** Where a position in the model's input lies in the image that it was made from. */
export function positionInImage(position: number, { source, scaled, offset }: Axis): number {
  return (position + offset) * (source / scaled)
}

function scaledSize({ height, width }: Size, target: Resize): Size {
  if (target.fit === 'stretch') return target
  if (target.longest)
    return cappedSize({ height, width }, target.height, target.longest, target.multiple)
  const round = target.height === target.width ? Math.floor : Math.round
  return width * target.height > height * target.width
    ? { height: target.height, width: round((target.height * width) / height) }
    : { height: round((target.width * height) / width), width: target.width }
}

function cappedSize(image: Size, shortest: number, longest: number, multiple = 1): Size {
  const [short, long] = [Math.min(image.height, image.width), Math.max(image.height, image.width)]
  const exact = (long / short) * shortest > longest ? (longest * short) / long : shortest
  const side = Math.max(1, roundToEven(exact))
  const isTall = image.width < image.height
  // YOLOS, which has the multiple, works out a tall image's height even if its width stays.
  const staysAsItIs = side === short && !(isTall && multiple > 1)
  const other = staysAsItIs ? long : Math.floor((exact * long) / short)
  const cut = (length: number) => Math.max(multiple, length - (length % multiple))
  return { height: cut(isTall ? other : side), width: cut(isTall ? side : other) }
}

/** As Python and OpenCV round a positive number. */
export function roundToEven(exact: number): number {
  return Math.round(exact) - (exact % 2 === 0.5 ? 1 : 0)
}
