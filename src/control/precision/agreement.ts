// How well a quantized model's responses agree with the original's.
import { isDeepStrictEqual } from 'node:util'
import { sum } from '../../base/core/collections.js'
import type { HandlerDescription } from '../../base/core/handler-description.js'
import { differenceOf, leavesOf, textIn, topOf } from '../deploy/response-checks.js'

interface Measure {
  /** Completes "On 24 samples, ... is 0.99". */
  readonly name: string
  /** The default of `minAgreement`. */
  readonly floor: number
  of(pairs: readonly (readonly [unknown, unknown])[]): number
  /** A further figure to print. */
  remark?(pairs: Parameters<Measure['of']>[0]): string
}

const dot = (one: readonly number[], other: readonly number[]): number =>
  sum(one.map((value, at) => value * (other[at] ?? Number.NaN)))

function cosine(...responses: readonly unknown[]): number {
  const [one = [], other = []] = responses.map((it) => [it].flat(2) as number[])
  return dot(one, other) / Math.sqrt(dot(one, one) * dot(other, other))
}

/** One minus the total variation distance, as a share of the whole if the scores add up to over 1. */
function overlap(original: unknown, changed: unknown): number {
  const [before, after] = [leavesOf(original), leavesOf(changed)]
  const paths = [...new Set([...before.keys(), ...after.keys()])]
  const scores = paths.map((path) => [before, after].map((it) => Number(it.get(path) ?? 0)))
  const moved = sum(scores.map(([one = 0, other = 0]) => Math.abs(one - other)))
  return 1 - moved / Math.max(2, sum(scores.flat().map(Math.abs)))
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
  // Among a few dozen samples, near ties would decide a floor on the top class.
  classes: {
    name: "the mean overlap with float32's probabilities",
    floor: 0.9,
    of: (pairs) => sum(pairs.map((pair) => overlap(...pair))) / pairs.length,
    remark(pairs) {
      const share = shareWithSame((response) => [response].flat().map(topOf))(pairs)
      return `, and ${Math.round(share * 100)}% have its top class`
    },
  },
  'generated-text': {
    name: "the share with float32's text",
    floor: 0.7,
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
