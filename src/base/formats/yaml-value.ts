import { isMap, isNode, isScalar, isSeq } from 'yaml'
import { redactUrl } from './messages.js'
import type { YamlFile } from './yaml.js'

/** One `key: value` of a map. `origin` is the key's `FILE:LINE`. */
export interface Entry {
  readonly key: string
  readonly origin: string
  readonly value: YamlValue
}

/** A value of a YAML file that knows its line. Merge keys are followed. */
export class YamlValue {
  constructor(
    private readonly file: YamlFile,
    private readonly node: unknown = file.tree.contents,
  ) {}

  get origin(): string {
    return this.file.at((isNode(this.node) && this.node.range?.[0]) || 0)
  }

  get kind(): 'blank' | 'scalar' | 'list' | 'map' {
    if (isMap(this.node)) return 'map'
    if (isSeq(this.node)) return 'list'
    return isScalar(this.node) && this.node.value !== null ? 'scalar' : 'blank'
  }

  /** A scalar as it was written, so that `1.0` and `true` stay text. Empty for anything else. */
  get text(): string {
    return isScalar(this.node) ? (this.node.source ?? '') : ''
  }

  /** For a message. */
  get shown(): string {
    const { kind, text } = this
    if (kind === 'scalar') return JSON.stringify(redactUrl(text).slice(0, 80))
    return kind === 'blank' ? 'blank' : `a ${kind}`
  }

  items(): YamlValue[] {
    return isSeq(this.node) ? this.node.items.map((item) => new YamlValue(this.file, item)) : []
  }

  /** A map's own entries, then those that it merges in and does not override. */
  entries(): Entry[] {
    const entries = new Map<string, Entry>()
    const pending: YamlValue[] = [this]
    for (let map = pending.pop(); map !== undefined; map = pending.pop()) {
      if (!isMap(map.node)) continue
      for (const pair of map.node.items) {
        const { text: key, origin } = new YamlValue(this.file, pair.key)
        const value = new YamlValue(this.file, pair.value)
        if (key === '<<') for (const merged of value.#mergedMaps().reverse()) pending.push(merged)
        else if (!entries.has(key)) entries.set(key, { key, origin, value })
      }
    }
    return [...entries.values()]
  }

  /** The first of `keys` within this value, but for what has an anchor and so may count elsewhere. */
  unanchoredKey(keys: readonly string[]): string | undefined {
    if (this.#hasAnchor) return undefined
    const entries = this.entries().filter(({ value }) => !value.#hasAnchor)
    const own = entries.find(({ key }) => keys.includes(key))
    const inner = [...entries.map(({ value }) => value), ...this.items()]
    return own?.key ?? inner.map((it) => it.unanchoredKey(keys)).find(Boolean)
  }

  get #hasAnchor(): boolean {
    return isNode(this.node) && this.node.anchor !== undefined
  }

  /** As JSON would hold it. */
  toData(): unknown {
    if (isSeq(this.node)) return this.items().map((item) => item.toData())
    if (isMap(this.node)) {
      return Object.fromEntries(this.entries().map(({ key, value }) => [key, value.toData()]))
    }
    const value = isScalar(this.node) ? this.node.value : null
    // A file marked as YAML 1.1 has dates.
    return value instanceof Date ? this.text : value
  }

  /** As the library reads it, which parses keys too. Undefined if it is blank. */
  toJS(): unknown {
    return isNode(this.node) ? (this.node.toJS(this.file.tree) ?? undefined) : undefined
  }

  #mergedMaps(): YamlValue[] {
    const maps = this.kind === 'list' ? this.items() : [this]
    const other = maps.find(({ kind }) => kind !== 'map')
    if (other === undefined) return maps
    const fault = `<< must be a map, not ${other.shown}`
    throw this.file.refuseKey(other.origin, fault, 'Write <<: *ANCHOR.')
  }
}
