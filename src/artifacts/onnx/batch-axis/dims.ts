// Lengths that are known only by name, and arithmetic on them.
import { createHash } from 'node:crypto'

/** A number times some named lengths. */
export interface Dim {
  readonly factor: number
  /** Sorted. One that starts with `?` may be negative. */
  readonly names: readonly string[]
  /** For a sum, so that taking one term away gives the other. */
  readonly terms?: readonly Dim[]
}

/** The graph may mix rows here. The message completes "OPERATOR ...". */
export class MixingError extends Error {}

const batchName = '#'

export const batchSize: Dim = { factor: 1, names: [batchName] }
export const one = fixed(1)

export function fixed(factor: number): Dim {
  return { factor, names: [] }
}

/** The number, if it is known. */
export function numberOf(dim: Dim | undefined): number | undefined {
  return dim?.names.length === 0 ? dim.factor : undefined
}

export function hasBatch({ names }: Dim): boolean {
  return names.includes(batchName)
}

export function isSame(a: Dim | undefined, b: Dim | undefined): boolean {
  return a !== undefined && b !== undefined && textOf(a) === textOf(b)
}

export function isNonNegative({ factor, names }: Dim): boolean {
  return factor >= 0 && !names.some((name) => name.startsWith('?'))
}

function textOf({ factor, names }: Dim): string {
  return (factor === 1 && names.length > 0 ? names : [factor, ...names]).join('*')
}

export function named(name: string): Dim {
  return { factor: 1, names: [name] }
}

/** The result of arithmetic that is not followed. The same sum always has the same name. */
export function derived(operation: string, ...operands: readonly (Dim | number)[]): Dim {
  const dims = operands.map((it) => (typeof it === 'number' ? fixed(it) : it))
  if (dims.some(hasBatch)) throw new MixingError('computes with the size of the batch')
  const text = dims.map(textOf).join()
  // Names nest, so in a deep graph they would grow without bound.
  const isShort = text.length <= 200
  return named(
    `${operation}(${isShort ? text : createHash('sha256').update(text).digest('base64')})`,
  )
}

export function product(dims: readonly Dim[]): Dim {
  const factor = dims.reduce((total, dim) => total * dim.factor, 1)
  return { factor, names: factor === 0 ? [] : dims.flatMap((dim) => dim.names).sort() }
}

/** Undefined unless it is a whole number whatever the names stand for. */
export function quotient(a: Dim, b: Dim): Dim | undefined {
  const names = [...a.names]
  for (const name of b.names) {
    if (!names.includes(name)) return undefined
    names.splice(names.indexOf(name), 1)
  }
  const factor = a.factor / b.factor
  return Number.isInteger(factor) ? { factor, names } : undefined
}

export function add(a: Dim, b: Dim): Dim {
  if (a.factor === 0 || b.factor === 0) return a.factor === 0 ? b : a
  if (a.names.join() === b.names.join()) return product([{ ...a, factor: a.factor + b.factor }])
  const operands = textOf(a) < textOf(b) ? [a, b] : [b, a]
  return {
    ...derived(operands.every(isNonNegative) ? 'add' : '?add', ...operands),
    terms: operands,
  }
}

export function subtract(a: Dim, b: Dim): Dim {
  const taken = a.terms?.findIndex((term) => isSame(term, b)) ?? -1
  return a.terms?.[1 - taken] ?? add(a, product([b, fixed(-1)]))
}

/** The length that two axes have together, given that the runtime accepts them. */
export function broadcast(a: Dim, b: Dim): Dim {
  const covers = (long: Dim, short: Dim): boolean =>
    isSame(long, short) ||
    isSame(short, one) ||
    (short.names.length === 1 && textOf(short).startsWith(`min(${textOf(long)},`)) ||
    (textOf(long).startsWith('max(') && isOperand(short, long))
  if (covers(a, b) || covers(b, a)) return covers(a, b) ? a : b
  const known = [a, b].find((dim) => numberOf(dim) !== undefined)
  if (known !== undefined) return known
  // The length of a batch axis is never 1 in a joined run, so the two are equal.
  return hasBatch(a) ? a : derived('max', a, b)
}

function isOperand(operand: Dim, of: Dim): boolean {
  const [text, part] = [textOf(of), textOf(operand)]
  return of.names.length === 1 && (text.startsWith(`max(${part},`) || text.endsWith(`,${part})`))
}
