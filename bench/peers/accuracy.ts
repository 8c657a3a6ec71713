// How close a server's own responses are to PyTorch's in float32.
import { sum } from '../../src/base/core/collections.js'
import type { Fixture } from './fixtures.js'
import type { Server } from './server.js'

export interface Accuracy {
  readonly heading: string
  readonly format: (value: number) => string
  /** From 0 to 1, of each response and what was expected of it. */
  score(pairs: readonly (readonly [unknown, unknown])[]): number
}

export const lowestCosine: Accuracy = {
  heading: 'Lowest cosine',
  format: (value) => value.toFixed(5),
  score: (pairs) => Math.min(...pairs.map(([a, b]) => cosine(a as number[], b as number[]))),
}

export const sameTopClass: Accuracy = {
  heading: 'Share with the same top class',
  format: (value) => value.toFixed(3),
  score: (pairs) => pairs.filter(([a, b]) => topClass(a) === topClass(b)).length / pairs.length,
}

/** With as many clients as the load has, since an answer may depend on its batch. */
export async function measureAccuracy(
  server: Pick<Server, 'respondTo'>,
  { kind, scored = [] }: Fixture,
  clients: number,
): Promise<number> {
  const pairs: [unknown, unknown][] = []
  const waiting = scored.values()
  const client = async (): Promise<void> => {
    for (const sample of waiting) pairs.push([await server.respondTo(sample), sample.expected])
  }
  await Promise.all(Array.from({ length: clients }, client))
  const score = (kind === 'image' ? sameTopClass : lowestCosine).score(pairs)
  if (score > 0) return score
  throw new Error(`A wrong response: ${JSON.stringify(pairs[0]?.[0]).slice(0, 300)}`)
}

function cosine(a: readonly number[], b: readonly number[]): number {
  const dot = (x: readonly number[], y: readonly number[]): number =>
    sum(x.map((value, at) => value * (y[at] ?? Number.NaN)))
  return dot(b, a) / Math.sqrt(dot(a, a) * dot(b, b))
}

function topClass(probabilities: unknown): string | undefined {
  const classes = Object.entries(probabilities as Record<string, number>)
  return classes.sort(([, a], [, b]) => b - a)[0]?.[0]
}
