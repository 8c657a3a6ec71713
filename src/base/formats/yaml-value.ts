// Reads the values of a parsed YAML file, with errors that give the line.
import { type Document, isMap, isNode, isScalar, isSeq } from 'yaml'
import type { ValueType } from '../core/values.js'
import { preview, quoted, redactUrl, redactUrlsIn, unknownKeyHint } from './messages.js'

export interface YamlFile {
  readonly name: string
  /** It holds no alias, and no map in it has a key twice. */
  readonly tree: Document.Parsed
  /** `FILE:LINE` of an offset in the text. */
  at(offset: number): string
  valueError(origin: string, problem: string, fix?: string): Error
}

/** A value in a YAML or JSON file. Whatever reads one reports errors through it, by line and path. */
export class YamlValue {
  constructor(
    readonly file: YamlFile,
    private readonly node: unknown,
    /** Such as `rollout.canary`. Empty for the root. */
    readonly path = '',
    /** `FILE:LINE` of its key, or else of the value itself. */
    readonly origin = file.at((isNode(node) && node.range?.[0]) || 0),
  ) {}

  get kind(): 'blank' | 'scalar' | 'list' | 'map' {
    if (isMap(this.node)) return 'map'
    if (isSeq(this.node)) return 'list'
    return isScalar(this.node) && this.node.value !== null ? 'scalar' : 'blank'
  }

  /** As JavaScript values. Undefined if it is blank. */
  get data(): unknown {
    return isNode(this.node) ? (this.node.toJS(this.file.tree) ?? undefined) : undefined
  }

  /** A scalar as it was written, so that version `2.0` is not `2`. Empty for anything else. */
  get text(): string {
    return isScalar(this.node) ? (this.node.source ?? '') : ''
  }

  get hasAnchor(): boolean {
    return isNode(this.node) && this.node.anchor !== undefined
  }

  /** `problem` completes a sentence that starts with the path. */
  error(problem: string, fix?: string): Error {
    const origin = this.path ? this.origin : this.file.name
    return this.file.valueError(origin, redactUrlsIn(`${this.path || 'it'} ${problem}`), fix)
  }

  mustBe(expected: string, fix?: string): Error {
    const { kind, text } = this
    const shown = { blank: 'blank', scalar: quoted(redactUrl(text)), list: 'a list', map: 'a map' }
    return this.error(`must be ${expected}, not ${shown[kind]}`, fix)
  }

  /** A number is offered as it was written first, for the types of text. */
  read<Value>(type: ValueType<Value>, fix?: string): Value {
    const { data } = this
    const asWritten = typeof data === 'number' ? type.parse(this.text) : undefined
    const value = asWritten ?? (data === undefined ? undefined : type.parse(data))
    if (value !== undefined) return value
    if (this.kind !== 'list') throw this.mustBe(type.expected, fix)
    throw this.error(`must be ${type.expected}, not ${preview(data)}`, fix)
  }

  /** Undefined unless it is a list. */
  items(): YamlValue[] | undefined {
    if (!isSeq(this.node)) return undefined
    return this.node.items.map((item, at) => new YamlValue(this.file, item, `${this.path}[${at}]`))
  }

  /** A map's own entries, then those that it merges in and does not override. Undefined unless it is a map. */
  entries(): [key: string, value: YamlValue][] | undefined {
    if (!isMap(this.node)) return undefined
    const entries = new Map<string, YamlValue>()
    const pending: unknown[] = [this.node]
    for (let map = pending.pop(); isMap(map); map = pending.pop()) {
      const merged = []
      for (const { key, value } of map.items) {
        const { text, origin } = new YamlValue(this.file, key)
        if (text === '<<') merged.push(isSeq(value) ? value.items : [value])
        else if (!entries.has(text)) entries.set(text, this.child(text, value, origin))
      }
      for (const other of merged.flat().reverse()) pending.push(other)
    }
    return [...entries]
  }

  /** The entries of what must be a map, or blank. With `known`, any other key is rejected. */
  fields(known?: readonly string[], fix?: string): Map<string, YamlValue> {
    const entries = this.kind === 'blank' ? [] : this.entries()
    const keys = `Its keys are ${known?.join(', ')}. Put a space after each colon.`
    if (entries === undefined) throw this.mustBe('a map', fix ?? keys)
    for (const [key, value] of entries) {
      if (known?.includes(key) === false)
        throw value.error('is not a known key', unknownKeyHint(key, known))
    }
    return new Map(entries)
  }

  /** With no `node`, it stands for a key that is absent. */
  child(key: string, node?: unknown, origin = this.origin): YamlValue {
    return new YamlValue(this.file, node, this.path ? `${this.path}.${key}` : key, origin)
  }

  asBlank(): YamlValue {
    return new YamlValue(this.file, undefined, this.path, this.origin)
  }
}
