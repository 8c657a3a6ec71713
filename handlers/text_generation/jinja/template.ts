// Jinja, as transformers sets it up for chat templates. JavaScript's ports print, compare and cut
// values in their own ways, so this one has Python's. What it lacks is rejected when a template is compiled.

import { messageOf } from '../../../src/base/core/errors.js'
import { call, type Expression, ExpressionParser } from './expressions.js'
import { globals } from './globals.js'
import { str } from './printing.js'
import { Frame, looped, Scope, undefinedName } from './scope.js'
import { Tokens } from './tokens.js'
import {
  type Callable,
  Dict,
  fail,
  fromJson,
  Instance,
  isTrue,
  iterate,
  listOf,
  native,
  tuple,
  type Value,
} from './values.js'

export interface Template {
  /** Its attributes and strings, among which are the keys and the roles that it knows. */
  readonly words: ReadonlySet<string>
  /** `variables` are JSON. */
  render(variables: Readonly<Record<string, unknown>>): string
}

type Jump = 'break' | 'continue'
type Statement = (scope: Scope, output: string[]) => Jump | undefined
type Target = (scope: Scope, value: Value) => void

export function compileTemplate(source: string): Template {
  const tokens = new Tokens(source)
  const parser = new TemplateParser(tokens)
  let body: Statement
  try {
    tokens.scan()
    body = parser.statements()
  } catch (error) {
    throw new Error(`on line ${tokens.line}, ${messageOf(error)}`)
  }
  const named = tokens.all.filter(
    ({ kind, text }, at, all) =>
      /^\w+$/.test(text) && (kind === 'string' || all[at - 1]?.text === '.'),
  )
  return {
    words: new Set(named.map(({ text }) => text)),
    render(variables) {
      const given = Object.entries(variables).map(([name, it]) => [name, fromJson(it)] as const)
      return capture(body, parser.frame.enter(new Scope(new Map([...globals, ...given]))))
    },
  }
}

function capture(body: Statement, scope: Scope): string {
  const output: string[] = []
  body(scope, output)
  return output.join('')
}

const printing =
  (expression: Expression): Statement =>
  (scope, output) =>
    void output.push(str(expression(scope)))

class TemplateParser extends ExpressionParser {
  #isInLoop = false

  /** Up to one of the tags `ends`, which is left unread, or else to the template's end. */
  statements(...ends: string[]): Statement {
    const { tokens } = this
    const statements: Statement[] = []
    while (!ends.some((end) => tokens.sees(`{% ${end}`))) {
      const { kind, text } = tokens.take()
      if (kind === 'end') {
        if (ends.length > 0) fail(`${ends.at(-1)} is missing`)
        break
      }
      if (kind === 'data') statements.push(printing(() => text))
      else {
        statements.push(text === '{{' ? printing(this.tuple()) : this.#tag())
        tokens.expect(text === '{{' ? '}}' : '%}')
      }
    }
    return (scope, output) => {
      for (const statement of statements) {
        const jump = statement(scope, output)
        if (jump) return jump
      }
      return undefined
    }
  }

  #tag(): Statement {
    const name = this.tokens.take('name').text
    switch (name) {
      case 'if':
        return this.#if()
      case 'for':
        return this.#for()
      case 'set':
        return this.#set()
      case 'with':
        return this.#with()
      case 'macro':
        return this.#macro()
      case 'call':
        return this.#callBlock()
      case 'filter':
        return printing(this.#captured('endfilter', [this.filter()]))
      case 'generation':
        return printing(this.#captured('endgeneration', []))
      case 'break':
      case 'continue':
        return this.#isInLoop ? () => name : fail(`${name} is not directly in a loop`)
      default:
        return fail(
          `the tag ${name} is ${/^e(nd|l)/.test(name) ? 'out of place' : 'not supported'}`,
        )
    }
  }

  /** The rest of a tag, and its block. */
  #block(...ends: string[]): Statement {
    this.tokens.skips(':')
    this.tokens.expect('%}')
    return this.statements(...ends)
  }

  #blockThrough(end: string): Statement {
    const body = this.#block(end)
    this.tokens.expect(`{% ${end}`)
    return body
  }

  #within<Result>(frame: Frame, isInLoop: boolean, read: () => Result): Result {
    const before = [this.frame, this.#isInLoop] as const
    this.frame = frame
    this.#isInLoop = isInLoop
    const result = read()
    ;[this.frame, this.#isInLoop] = before
    return result
  }

  #if(): Statement {
    const { tokens, frame } = this
    const test = this.tuple(() => this.or())
    frame.branches += 1
    const body = this.#block('elif', 'else', 'endif')
    let other: Statement | undefined
    if (tokens.skips('{% elif')) other = this.#if()
    else if (tokens.skips('{% else')) other = this.#blockThrough('endif')
    else tokens.expect('{% endif')
    frame.branches -= 1
    return (scope, output) => (isTrue(test(scope)) ? body : other)?.(scope, output)
  }

  #for(): Statement {
    const { tokens } = this
    const [frame, elseFrame] = [new Frame(this.frame), new Frame(this.frame)]
    const assign = this.#target((name) => frame.write(name))
    tokens.expect('in')
    const source = this.tuple(() => this.or())
    const test = tokens.skips('if')
      ? this.#within(frame, false, () => this.expression())
      : undefined
    const isRecursive = tokens.skips('recursive')
    const body = this.#within(frame, true, () => this.#block('else', 'endfor'))
    const other = tokens.skips('{% else')
      ? this.#within(elseFrame, this.#isInLoop, () => this.#blockThrough('endfor'))
      : void tokens.expect('{% endfor')

    function* passing(items: Value, outer: Scope): Iterator<Value> {
      for (const item of iterate(items)) {
        const scope = new Scope(new Map(), outer)
        if (test) assign(scope, item)
        if (!test || isTrue(test(scope))) yield item
      }
    }
    const run =
      (items: Value, depth: number): Statement =>
      (outer, output) => {
        const recurse = native('iterable', (inner) =>
          isRecursive ? capture(run(inner, depth + 1), outer) : fail('the loop is not recursive'),
        )
        // Jinja runs `else` unless the body has once been run to its end.
        let hasFinished = false
        for (const [item, loop] of looped(passing(items, outer), depth, recurse)) {
          const scope = frame.enter(outer)
          assign(scope, item)
          scope.names.set('loop', loop)
          const jump = body(scope, output)
          if (jump === 'break') break
          hasFinished ||= jump === undefined
        }
        return hasFinished ? undefined : other?.(elseFrame.enter(outer), output)
      }
    return (scope, output) => run(source(scope), 0)(scope, output)
  }

  /** A name, `namespace.name`, or several to unpack into. `note` is called with each name. */
  #target(note: (name: string) => void): Target {
    const { tokens } = this
    const one = (): Target => {
      if (tokens.skips('(')) {
        const inner = this.#target(note)
        tokens.expect(')')
        return inner
      }
      const name = tokens.take('name').text
      if (!tokens.skips('.')) {
        note(name)
        return (scope, value) => scope.names.set(name, value)
      }
      const key = tokens.take('name').text
      if (key.startsWith('_')) fail(`the attribute ${key} begins with an underscore`)
      this.frame.read(name)
      return (scope, value) => {
        const owner = scope.get(name)
        if (!(owner instanceof Instance && owner.hooks.set)) fail(`${name} is not a namespace`)
        owner.hooks.set(key, value)
      }
    }
    const first = one()
    if (!tokens.sees(',')) return first
    const targets = [first]
    while (tokens.skips(',') && !tokens.sees(')')) targets.push(one())
    return (scope, value) => {
      const items = listOf(value)
      if (items.length !== targets.length)
        fail(`cannot unpack ${items.length} into ${targets.length}`)
      for (const [at, item] of items.entries()) targets[at]?.(scope, item)
    }
  }

  #set(): Statement {
    const names: string[] = []
    const assign = this.#target((name) => names.push(name))
    const value = this.tokens.skips('=') ? this.tuple() : this.#captured('endset', [])
    for (const name of names) this.frame.write(name)
    return (scope) => void assign(scope, value(scope))
  }

  /** A block's text, after `filters` and any more that its tag names. */
  #captured(end: string, filters: ReturnType<ExpressionParser['filter']>[]): Expression {
    while (this.tokens.skips('|')) filters.push(this.filter())
    const frame = new Frame(this.frame)
    const body = this.#within(frame, false, () => this.#blockThrough(end))
    return (outer) => {
      const scope = frame.enter(outer)
      return filters.reduce<Value>((value, filter) => filter(value, scope), capture(body, scope))
    }
  }

  #with(): Statement {
    const frame = new Frame(this.frame)
    const bindings: [Target, Expression][] = []
    while (!this.tokens.sees('%}')) {
      if (bindings.length > 0) this.tokens.expect(',')
      const assign = this.#target((name) => frame.write(name))
      this.tokens.expect('=')
      bindings.push([assign, this.expression()])
    }
    const body = this.#within(frame, this.#isInLoop, () => this.#blockThrough('endwith'))
    return (outer, output) => {
      const scope = frame.enter(outer)
      for (const [assign, value] of bindings) assign(scope, value(outer))
      return body(scope, output)
    }
  }

  #macro(): Statement {
    const name = this.tokens.take('name').text
    this.frame.write(name)
    const define = this.#signature(name)('endmacro')
    return (scope) => void scope.names.set(name, define(scope))
  }

  #callBlock(): Statement {
    const readBody = this.#signature('caller')
    const name = this.tokens.take('name').text
    this.frame.read(name)
    const given = this.arguments()
    const define = readBody('endcall')
    return printing((scope) => {
      const [args, keywords] = given(scope)
      return call(scope.get(name), args, keywords.set('caller', define(scope)))
    })
  }

  /** Reads a macro's parameters, and gives what reads its body. */
  #signature(macro: string): (end: string) => (outer: Scope) => Callable {
    const { tokens } = this
    const frame = new Frame(this.frame)
    const parameter = (): [string, Expression] => {
      const name = tokens.take('name').text
      frame.write(name)
      return [name, tokens.skips('=') ? this.expression() : () => undefinedName(name)]
    }
    const parameters = this.#within(frame, false, () =>
      tokens.skips('(') ? this.list(')', parameter) : [],
    )
    return (end) => {
      const body = this.#within(frame, false, () => this.#blockThrough(end))
      const takes = (name: string): boolean =>
        frame.reads.has(name) && !parameters.some(([it]) => it === name)
      return (outer) => (args, keywords) => {
        const scope = frame.enter(outer)
        const left = new Map(keywords)
        const bind = (name: string, otherwise: Expression): void => {
          scope.names.set(name, left.has(name) ? (left.get(name) ?? null) : otherwise(scope))
          left.delete(name)
        }
        for (const [at, [name, fallback]] of parameters.entries()) {
          if (at < args.length) scope.names.set(name, args[at] ?? null)
          else bind(name, fallback)
        }
        if (takes('caller')) bind('caller', () => undefinedName('caller'))
        if (takes('kwargs')) scope.names.set('kwargs', new Dict(left))
        else if (left.size > 0) fail(`${macro} takes no argument ${[...left.keys()].join(', ')}`)
        if (takes('varargs')) scope.names.set('varargs', tuple(args.slice(parameters.length)))
        else if (args.length > parameters.length) fail(`${macro} has too many arguments`)
        return capture(body, scope)
      }
    }
  }
}
