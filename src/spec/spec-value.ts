import { isMap, isNode, isScalar, isSeq, visit } from 'yaml'
import { ServeError } from '../core/errors.js'
import { redactUrl, redactUrlsIn } from '../formats/redact.js'
import { parseYaml, type YamlFile } from '../formats/yaml.js'

/** One `key: value` of a map. `origin` is the key's `FILE:LINE`. */
export interface Entry {
  readonly key: string
  readonly origin: string
  readonly value: SpecValue
}

const plainTags = /^tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)$/

/** A value in the spec that knows its line. Merge keys are followed. */
export class SpecValue {
  readonly #node: unknown
  readonly #file: YamlFile

  static async parse(source: string, fileName: string): Promise<SpecValue> {
    const file = await parseYaml(source, fileName, notYaml, problemAt)
    requirePlainData(file)
    return new SpecValue(file.tree.contents, file)
  }

  private constructor(node: unknown, file: YamlFile) {
    this.#node = node
    this.#file = file
  }

  get origin(): string {
    return originOf(this.#node, this.#file)
  }

  get kind(): 'blank' | 'scalar' | 'list' | 'map' {
    if (isMap(this.#node)) return 'map'
    if (isSeq(this.#node)) return 'list'
    return isScalar(this.#node) && this.#node.value !== null ? 'scalar' : 'blank'
  }

  /** A scalar as it was written, so that `1.0` and `true` stay text. Empty for anything else. */
  get text(): string {
    return textOf(this.#node)
  }

  /** For a message. */
  get shown(): string {
    const { kind, text } = this
    if (kind === 'scalar') return JSON.stringify(redactUrl(text).slice(0, 80))
    return kind === 'blank' ? 'blank' : `a ${kind}`
  }

  items(): SpecValue[] {
    return isSeq(this.#node) ? this.#node.items.map((item) => new SpecValue(item, this.#file)) : []
  }

  /** A map's own entries, then those that it merges in and does not override. */
  entries(): Entry[] {
    const entries = new Map<string, Entry>()
    const pending: SpecValue[] = [this]
    for (let map = pending.pop(); map !== undefined; map = pending.pop()) {
      if (!isMap(map.#node)) continue
      for (const pair of map.#node.items) {
        const { text: key, origin } = new SpecValue(pair.key, this.#file)
        const value = new SpecValue(pair.value, this.#file)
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
    return isNode(this.#node) && this.#node.anchor !== undefined
  }

  /** As JSON would hold it. */
  toData(): unknown {
    if (isSeq(this.#node)) return this.items().map((item) => item.toData())
    if (isMap(this.#node)) {
      return Object.fromEntries(this.entries().map(({ key, value }) => [key, value.toData()]))
    }
    const value = isScalar(this.#node) ? this.#node.value : null
    // A file marked as YAML 1.1 has dates.
    return value instanceof Date ? this.text : value
  }

  #mergedMaps(): SpecValue[] {
    const maps = this.kind === 'list' ? this.items() : [this]
    const other = maps.find(({ kind }) => kind !== 'map')
    if (other === undefined) return maps
    throw problemAt(other.origin, `<< must be a map, not ${other.shown}`, 'Write <<: *ANCHOR.')
  }
}

function originOf(node: unknown, file: YamlFile): string {
  return file.at((isNode(node) && node.range?.[0]) || 0)
}

function textOf(node: unknown): string {
  return isScalar(node) ? (node.source ?? '') : ''
}

function requirePlainData(file: YamlFile): void {
  visit(file.tree, {
    Value(_, node) {
      if (node.tag !== undefined && !plainTags.test(node.tag)) {
        throw problemAt(
          originOf(node, file),
          `${file.tree.directives.tagString(node.tag)} is a YAML tag, and a spec is plain data`,
          'Remove it. To negate a condition, write "when: not PATH".',
        )
      }
    },
  })
}

/** A mistake in a workflow's files. `origin` is `FILE:LINE`. */
export function problemAt(origin: string, cause: string, fix: string): ServeError {
  return new ServeError(
    'INVALID_WORKFLOW',
    `${origin}: ${redactUrlsIn(cause)}`,
    redactUrlsIn(fix.trim()),
  )
}

/** What is not YAML, under TorchServe's message for it. */
export function notYaml(origin: string, fault: string): ServeError {
  return new ServeError('INVALID_WORKFLOW', 'Failed to parse yaml.', `${origin}: ${fault}`)
}

const mostListed = 12

/** Names for a message, without the middle of a long list. */
export function listed(names: readonly string[], separator = ', '): string {
  const isShort = names.length <= mostListed
  const shown = isShort ? names : [...names.slice(0, mostListed - 2), '...', ...names.slice(-1)]
  return shown.join(separator)
}
