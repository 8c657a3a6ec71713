// Parses Jinja's expressions, and compiles each to a function of the scope.
import { entriesOf, getAttribute, getItem, getSlice, unsupportedMethods } from './access.js'
import { lookUp } from './filters.js'
import { strftime, unsupportedGlobals } from './globals.js'
import { binaryLevels, comparisons, type Operator } from './operators.js'
import { Frame, type Scope } from './scope.js'
import type { Tokens } from './tokens.js'
import {
  asNumber,
  asText,
  Dict,
  fail,
  Instance,
  isTrue,
  type Keywords,
  listOf,
  table,
  tuple,
  Undefined,
  type Value,
  wrongType,
} from './values.js'

export interface Expression {
  (scope: Scope): Value
  /** A variable's name, or the text of a string, for checks at load. */
  readonly word?: string
  readonly literal?: string
}

interface Arguments {
  (scope: Scope): [Value[], Map<string, Value>]
  readonly literals: readonly (string | undefined)[]
}

const constants = table({
  true: true,
  True: true,
  false: false,
  False: false,
  none: null,
  None: null,
})

/** The filters that take another's name or a test's, and where. */
const namesTaken = table<['filter' | 'test', number]>({
  map: ['filter', 0],
  select: ['test', 0],
  reject: ['test', 0],
  selectattr: ['test', 1],
  rejectattr: ['test', 1],
})

export function call(callee: Value, args: readonly Value[], keywords: Keywords): Value {
  const target = callee instanceof Instance ? callee.hooks.call : callee
  return typeof target === 'function' ? target(args, keywords) : wrongType('cannot call', callee)
}

export class ExpressionParser {
  frame = new Frame()

  constructor(readonly tokens: Tokens) {}

  /** One `item`, or several with commas between, which make a tuple. */
  tuple(item = () => this.expression()): Expression {
    const first = item()
    if (!this.tokens.sees(',')) return first
    const items = [first]
    const isOver = (): boolean => [')', '}}', '%}'].some((sign) => this.tokens.sees(sign))
    while (this.tokens.skips(',') && !isOver()) items.push(item())
    return (scope) => tuple(items.map((it) => it(scope)))
  }

  expression(): Expression {
    let result = this.or()
    while (this.tokens.skips('if')) {
      const [value, test] = [result, this.or()]
      const other = this.tokens.skips('else')
        ? this.expression()
        : () => new Undefined('an inline if has no else')
      result = (scope) => (isTrue(test(scope)) ? value : other)(scope)
    }
    return result
  }

  or(): Expression {
    return this.#logical('or', () => this.#logical('and', () => this.#not()))
  }

  /** Items with commas between, up to `closing`. */
  list<Item>(closing: string, item: () => Item): Item[] {
    const items: Item[] = []
    while (!this.tokens.skips(closing)) {
      items.push(item())
      if (!this.tokens.sees(closing)) this.tokens.expect(',')
    }
    return items
  }

  /** What follows a `|`. */
  filter(): (value: Value, scope: Scope) => Value {
    const name = this.tokens.take('name').text
    const filter = lookUp('filter', name)
    const given = this.arguments()
    const [kind, at = -1] = namesTaken.get(name) ?? []
    const named = given.literals[at]
    if (kind && named !== undefined) lookUp(kind, named)
    return (value, scope) => {
      const [args, keywords] = given(scope)
      return filter([value, ...args], keywords)
    }
  }

  /** None, unless a bracket opens. */
  arguments(): Arguments {
    const { tokens } = this
    const argument = (): [string, Expression] => {
      const isKeyword = tokens.peek().kind === 'name' && tokens.sees(`${tokens.peek().text} =`)
      const key = isKeyword || tokens.sees('*') || tokens.sees('**') ? tokens.take().text : ''
      if (isKeyword) tokens.take()
      return [key, this.expression()]
    }
    const given = tokens.skips('(') ? this.list(')', argument) : []
    const evaluate = (scope: Scope): [Value[], Map<string, Value>] => {
      const [args, keywords] = [[] as Value[], new Map<string, Value>()]
      for (const [key, expression] of given) {
        const value = expression(scope)
        if (key === '') args.push(value)
        else if (key === '*') args.push(...listOf(value))
        else if (key !== '**') keywords.set(key, value)
        else for (const [name, item] of entriesOf(value)) keywords.set(asText(name), item)
      }
      return [args, keywords]
    }
    return Object.assign(evaluate, {
      literals: given.map(([key, it]) => (key === '' ? it.literal : undefined)),
    })
  }

  #logical(word: 'and' | 'or', operand: () => Expression): Expression {
    const left = operand()
    if (!this.tokens.skips(word)) return left
    const right = this.#logical(word, operand)
    return (scope) => {
      const value = left(scope)
      return isTrue(value) === (word === 'or') ? value : right(scope)
    }
  }

  #not(): Expression {
    if (!this.tokens.skips('not')) return this.#comparison()
    const operand = this.#not()
    return (scope) => !isTrue(operand(scope))
  }

  #comparison(): Expression {
    const first = this.#binary(0)
    const links = this.#links(comparisons, () => this.#binary(0))
    if (links.length === 0) return first
    return (scope) => {
      let left = first(scope)
      return links.every(([holds, operand]) => {
        const before = left
        left = operand(scope)
        return holds(before, left)
      })
    }
  }

  #binary(level: number): Expression {
    const operators = binaryLevels[level]
    if (operators === undefined) return this.#filtered()
    const first = this.#binary(level + 1)
    const links = this.#links(operators, () => this.#binary(level + 1))
    if (links.length === 0) return first
    return (scope) =>
      links.reduce((left, [apply, right]) => apply(left, right(scope)), first(scope))
  }

  #links(operators: ReadonlyMap<string, Operator>, operand: () => Expression) {
    const links: [Operator, Expression][] = []
    for (;;) {
      const found = [...operators].find(([sign]) => this.tokens.skips(sign))
      if (found === undefined) return links
      links.push([found[1], operand()])
    }
  }

  #filtered(): Expression {
    for (let result = this.#signed(); ; ) {
      const subject = result
      if (this.tokens.skips('|')) {
        const filter = this.filter()
        result = (scope) => filter(subject(scope), scope)
      } else if (this.tokens.skips('is')) result = this.#test(subject)
      else if (this.tokens.sees('(')) result = this.#call(subject)
      else return result
    }
  }

  #test(subject: Expression): Expression {
    const { tokens } = this
    const isNegated = tokens.skips('not')
    const test = lookUp('test', tokens.take('name').text)
    const hasBareArgument =
      tokens.peek().kind === 'sign'
        ? tokens.sees('[') || tokens.sees('{')
        : !['else', 'or', 'and'].some((word) => tokens.sees(word))
    const bare = hasBareArgument ? [this.#postfixed()] : []
    const given = this.arguments()
    return (scope) => {
      const values = [subject, ...bare].map((it) => it(scope))
      const [args, keywords] = given(scope)
      return test([...values, ...args], keywords) !== isNegated
    }
  }

  #signed(): Expression {
    const isNegative = this.tokens.skips('-')
    if (!isNegative && !this.tokens.skips('+')) return this.#postfixed()
    const operand = this.#signed()
    return (scope) => (isNegative ? -asNumber(operand(scope)) : asNumber(operand(scope)))
  }

  #postfixed(): Expression {
    for (let result = this.#primary(); ; ) {
      if (this.tokens.skips('.')) result = this.#attribute(result)
      else if (this.tokens.skips('[')) result = this.#subscript(result)
      else if (this.tokens.sees('(')) result = this.#call(result)
      else return result
    }
  }

  #attribute(subject: Expression): Expression {
    const { kind, text } = this.tokens.take(this.tokens.peek().kind === 'int' ? 'int' : 'name')
    if (kind === 'int') return (scope) => getItem(subject(scope), BigInt(text))
    if (this.tokens.sees('(') && unsupportedMethods.has(text)) {
      fail(`the method ${text} is not supported`)
    }
    return (scope) => getAttribute(subject(scope), text)
  }

  #subscript(subject: Expression): Expression {
    const { tokens } = this
    const parts: Expression[] = []
    do parts.push(tokens.sees(':') || tokens.sees(']') ? () => null : this.expression())
    while (parts.length < 3 && tokens.skips(':'))
    tokens.expect(']')
    return (scope) => {
      const [value, keys] = [subject(scope), parts.map((it) => it(scope))]
      return keys.length > 1 ? getSlice(value, keys) : getItem(value, keys[0] ?? null)
    }
  }

  #call(callee: Expression): Expression {
    const given = this.arguments()
    if (callee.word === 'strftime_now') strftime(given.literals[0] ?? '', new Date())
    return (scope) => call(callee(scope), ...given(scope))
  }

  #primary(): Expression {
    const { tokens } = this
    if (tokens.skips('( )')) return () => tuple([])
    if (tokens.skips('(')) {
      const inner = this.tuple()
      tokens.expect(')')
      return inner
    }
    if (tokens.skips('[')) {
      const items = this.list(']', () => this.expression())
      return (scope) => items.map((it) => it(scope))
    }
    if (tokens.skips('{')) {
      const pairs = this.list('}', () => {
        const key = this.expression()
        tokens.expect(':')
        return [key, this.expression()] as const
      })
      return (scope) => new Dict(pairs.map(([key, value]) => [key(scope), value(scope)]))
    }
    return this.#word()
  }

  #word(): Expression {
    const { tokens } = this
    if (tokens.peek().kind === 'sign') tokens.unexpected('an expression')
    const { kind, text } = tokens.take()
    if (kind === 'string') {
      let literal = text
      while (tokens.peek().kind === 'string') literal += tokens.take().text
      return Object.assign(() => literal, { literal })
    }
    const read = kind === 'int' ? BigInt : Number
    const constant = kind === 'name' ? constants.get(text) : read(text.replaceAll('_', ''))
    if (constant !== undefined) return () => constant
    if (unsupportedGlobals.includes(text)) fail(`the name ${text} is not supported`)
    this.frame.read(text)
    return Object.assign((scope: Scope) => scope.get(text), { word: text })
  }
}
