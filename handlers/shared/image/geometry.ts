// Sizes and offsets, rounded as torchvision, timm and transformers round them.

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
  /** `cover` keeps the aspect ratio, so one side may come out longer. */
  readonly fit: 'cover' | 'stretch'
  /** With `cover`, the image is made smaller where its long side would pass this. */
  readonly longest?: number
}

export interface Geometry {
  readonly resize: Resize | false
  readonly crop: Size | false
  /** Where an odd margin puts the crop: torchvision rounds to even, transformers down. */
  readonly cropRounding: 'even' | 'down'
}

/** An axis of `source` pixels is scaled to `scaled`, of which `length` from `offset` are kept. */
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
  return crop || (resize && resize.fit === 'stretch' ? resize : undefined)
}

/** `maxTensorPixels` limits the tensor where its size follows the image's. */
export function axesOf(image: Size, geometry: Geometry, maxTensorPixels: number): Axes {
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

/** Where a position in the model's input lies in the image that it was made from. */
export function positionInImage(position: number, { source, scaled, offset }: Axis): number {
  return (position + offset) * (source / scaled)
}

function scaledSize({ height, width }: Size, target: Resize): Size {
  if (target.fit === 'stretch') return target
  if (target.longest) return cappedSize({ height, width }, target.height, target.longest)
  const round = target.height === target.width ? Math.floor : Math.round
  return width * target.height > height * target.width
    ? { height: target.height, width: round((target.height * width) / height) }
    : { height: round((target.width * height) / width), width: target.width }
}

function cappedSize(image: Size, shortest: number, longest: number): Size {
  const [short, long] = [Math.min(image.height, image.width), Math.max(image.height, image.width)]
  const exact = (long / short) * shortest > longest ? (longest * short) / long : shortest
  // Python rounds a half to even.
  const side = Math.max(1, Math.round(exact) - (exact % 2 === 0.5 ? 1 : 0))
  if (side === short) return image
  const other = Math.floor((exact * long) / short)
  return image.width < image.height
    ? { height: other, width: side }
    : { height: side, width: other }
}
