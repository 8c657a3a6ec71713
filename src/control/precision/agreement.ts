// How well a quantized model's responses agree with the original's.
import { isDeepStrictEqual } from 'node:util'
import { sum } from '../../base/core/collections.js'
import type { HandlerDescription } from '../../base/core/handler-description.js'
import { differenceOf, textIn, topOf } from '../deploy/response-checks.js'

interface Measure {
  /** Completes "On 24 samples, ... is 0.99". */
  readonly name: string
  /** The default of `minAgreement`. */
  readonly floor: number
  of(pairs: readonly (readonly [unknown, unknown])[]): number
}

const dot = (one: readonly number[], other: readonly number[]): number =>
  sum(one.map((value, at) => value * (other[at] ?? Number.NaN)))

function cosine(...responses: readonly unknown[]): number {
  const [one = [], other = []] = responses.map((it) => [it].flat(2) as number[])
  return dot(one, other) / Math.sqrt(dot(one, one) * dot(other, other))
}

const shareWithSame =
  (part: (response: unknown) => unknown): Measure['of'] =>
  (pairs) =>
    pairs.filter(([one, other]) => isDeepStrictEqual(part(one), part(other))).length / pairs.length

const measures: Partial<Record<HandlerDescription['output'], Measure>> = {
  embedding: {
    name: 'the lowest cosine with float32',
    floor: 0.98,
    of: (pairs) => Math.min(...pairs.map((pair) => cosine(...pair))),
  },
  classes: {
    name: "the share with float32's top class",
    floor: 0.85,
    of: shareWithSame((response) => [response].flat().map(topOf)),
  },
  'generated-text': {
    name: "the share with float32's text",
    floor: 0.75,
    of: shareWithSame(textIn),
  },
}

const otherwise: Measure = {
  name: 'one minus the mean relative difference from float32',
  floor: 0.85,
  of: (pairs) => 1 - sum(pairs.map((pair) => Math.min(1, differenceOf(...pair)))) / pairs.length,
}

export function measureFor(handler: HandlerDescription | undefined): Measure {
  return (handler && measures[handler.output]) ?? otherwise
}
