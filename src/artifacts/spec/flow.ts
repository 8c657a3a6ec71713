// Reads a node's `when`, `otherwise` and `map`.

import { deepFreeze } from '../../base/core/collections.js'
import type { ServeError } from '../../base/core/errors.js'
import { numeral } from '../../base/core/values.js'
import type {
  Comparison,
  Condition,
  NodeSpec,
  ResultPath,
} from '../../base/core/workflow-package.js'
import { didYouMean } from '../../base/formats/messages.js'
import type { YamlValue } from '../../base/formats/yaml-value.js'
import { listed, problemAt, readText } from './spec-errors.js'

export const flowKeys = ['when', 'otherwise', 'map'] as const

/** Whether a node is called, and how often. */
export function readFlow(
  name: string,
  keys: ReadonlyMap<string, YamlValue>,
  parents: readonly string[],
): Pick<NodeSpec, (typeof flowKeys)[number]> {
  const [when, otherwise, map] = flowKeys.map((key) => keys.get(key))
  const given = when ?? otherwise ?? map
  if (given !== undefined && parents.length === 0) {
    const problem = `needs a parent's result, and ${name} is the start node`
    throw given.error(problem, 'Put a function node before it.')
  }
  if (otherwise !== undefined && when === undefined)
    throw otherwise.error(
      'has no effect without when',
      `Add a when to ${name}, or remove otherwise.`,
    )
  if (otherwise?.kind === 'blank' && otherwise.text === '')
    throw otherwise.mustBe('a value', 'Give one, such as [] or null, or remove the line.')
  return {
    when: when && new Expression(when, parents).toCondition(),
    // Frozen, because every run that skips the node shares it.
    otherwise: otherwise && { value: deepFreeze(jsonOf(otherwise)) },
    map: map && new Expression(map, parents).toPath(),
  }
}

/** Keys stay as they are written, and so do the dates of a file marked as YAML 1.1. */
function jsonOf(value: YamlValue): unknown {
  const entries = value.entries()?.map(([key, it]) => [key, jsonOf(it)])
  if (entries !== undefined) return Object.fromEntries(entries)
  return (
    value.items()?.map(jsonOf) ?? (value.data instanceof Date ? value.text : (value.data ?? null))
  )
}

type Literal = string | number | boolean | null

const quoted = String.raw`"(?:[^"\\]|\\.)*"|'[^']*'`
const stepPattern = new RegExp(String.raw`^(?:\.([^\s.[\]=!<>"']+)|\[\s*(\d+|${quoted})\s*\])`)
const quotedPattern = new RegExp(`^(?:${quoted})$`)
const wordPattern = /^[\p{L}\p{M}\p{N}_./:+-]+$/u
const comparisons: readonly Comparison[] = ['==', '!=', '<=', '>=', '<', '>']
const keywords = new Map<string, Literal>([
  ['true', true],
  ['false', false],
  ['null', null],
])

/** The text of a `when` or a `map`, which refers to the results of the node's parents. */
class Expression {
  readonly #text: string
  /** Longest first, since one name may begin with another and a dot. */
  readonly #parents: readonly string[]

  constructor(
    private readonly value: YamlValue,
    parents: readonly string[],
  ) {
    this.#text = readText(value, `${parents[0]}.items`)
    this.#parents = parents.toSorted((a, b) => b.length - a.length)
  }

  toPath(): ResultPath {
    const { path, rest } = this.#readPath(this.#text)
    if (rest === '') return path
    throw this.#unreadable(rest, 'Give only a path, with steps such as .key, [0] or ["odd key"].')
  }

  toCondition(): Condition {
    const negated = /^not\s+(.*)$/s.exec(this.#text)?.[1]
    const startsWithNot = this.#parentIn(this.#text) !== undefined
    if (negated !== undefined && (!startsWithNot || this.#parentIn(negated) !== undefined)) {
      const { path, rest } = this.#readPath(negated)
      if (rest === '') return { path, test: 'absent' }
      throw this.#unreadable(rest, '"not" takes only a path. Turn the comparison round instead.')
    }
    const { path, rest } = this.#readPath(this.#text)
    if (rest === '') return { path, test: 'present' }
    const test = comparisons.find((sign) => rest.startsWith(sign))
    if (test !== undefined) {
      return { path, test, value: this.#readLiteral(rest.slice(test.length).trim(), test) }
    }
    throw this.#unreadable(
      rest,
      `Write PATH, "not PATH", or PATH, one of ${comparisons.join(' ')} and a value. ` +
        'The steps of a path are .key, [0] or ["odd key"].',
    )
  }

  #parentIn(text: string): string | undefined {
    return this.#parents.find(
      (name) => text.startsWith(name) && /^$|[\s.[=!<>]/.test(text.charAt(name.length)),
    )
  }

  #readPath(text: string): { path: ResultPath; rest: string } {
    const parent = this.#parentIn(text)
    if (parent === undefined) {
      const [first = ''] = text.split(/[\s.[=<>]/, 1)
      const hint = didYouMean(first, this.#parents)
      const fix = `Start it with one of: ${listed(this.#parents)}.${hint}`
      throw this.#problem(`${JSON.stringify(text)} does not start with a parent of this node`, fix)
    }
    const steps: string[] = []
    let rest = text.slice(parent.length)
    for (let step = stepPattern.exec(rest); step !== null; step = stepPattern.exec(rest)) {
      const [whole, key, index = ''] = step
      steps.push(key ?? (/^\d/.test(index) ? String(Number(index)) : this.#unquote(index)))
      rest = rest.slice(whole.length)
    }
    const path = { parent, steps, text: text.slice(0, text.length - rest.length) }
    return { path, rest: rest.trim() }
  }

  #readLiteral(text: string, test: Comparison): Literal {
    if (text === '') throw this.#problem(`nothing follows ${test}`, 'Add a value to compare with.')
    if (/^[-+]?\d+$/.test(text) && !Number.isSafeInteger(Number(text))) {
      throw this.#unreadable(text, 'It has too many digits. Compare it in a function node.')
    }
    if (numeral.test(text)) return Number(text)
    if (quotedPattern.test(text)) return this.#unquote(text)
    if (test !== '==' && test !== '!=') {
      throw this.#unreadable(text, `Follow ${test} with one number, such as 0.5, or quoted text.`)
    }
    const keyword = keywords.get(text.toLowerCase())
    if (keyword !== undefined) return keyword
    // Taken as text, Python's null or a second path would quietly never match.
    const parent = this.#parentIn(text)
    const misleads = text === 'None' || (parent !== undefined && parent !== text)
    if (wordPattern.test(text) && !misleads) return text
    throw this.#unreadable(
      text,
      'Compare with one number, true, false, null or quoted text. For more, use a function node.',
    )
  }

  #unquote(text: string): string {
    if (text.startsWith("'")) return text.slice(1, -1)
    try {
      return JSON.parse(text)
    } catch {
      throw this.#unreadable(text, 'Within double quotes, a backslash works as in JSON.')
    }
  }

  #unreadable(part: string, fix: string): ServeError {
    return this.#problem(`cannot read ${JSON.stringify(part.slice(0, 80))}`, fix)
  }

  #problem(cause: string, fix: string): ServeError {
    return problemAt(this.value.origin, `${this.value.path}: ${cause}`, fix)
  }
}
