import { type Alias, isAlias, isMap, isNode, isScalar, isSeq, type Node, visit } from 'yaml'
import { messageOf, ServeError } from '../core/errors.js'
import { parseYaml, type YamlFile } from '../formats/yaml.js'
import { notYaml, problemAt } from './problem.js'

/** One `key: value` of a map. `origin` is the key's `FILE:LINE`. */
export interface Entry {
  readonly key: string
  readonly origin: string
  readonly value: SpecValue
}

interface SpecFile extends YamlFile {
  readonly anchored: ReadonlyMap<Alias, Node>
  /** Aliases let a few lines stand for billions of values. */
  valuesLeft: number
}

const mostValues = 200_000
const deepestValue = 100
const plainTags = /^tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)$/

/** A value in the spec that knows its line. Aliases and merge keys are followed. */
export class SpecValue {
  readonly origin: string
  readonly #node: unknown
  readonly #file: SpecFile

  static async parse(source: string, fileName: string): Promise<SpecValue> {
    const file = await parseYaml(source, fileName, notYaml)
    try {
      const anchored = checkTree(file)
      return new SpecValue(file.tree.contents, { ...file, anchored, valuesLeft: mostValues })
    } catch (error) {
      throw error instanceof ServeError ? error : notYaml(`${fileName}:1`, `${messageOf(error)}.`)
    }
  }

  private constructor(node: unknown, file: SpecFile) {
    this.origin = originOf(node, file)
    this.#node = isAlias(node) ? file.anchored.get(node) : node
    this.#file = file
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
    if (kind === 'scalar') return JSON.stringify(text.slice(0, 80))
    return kind === 'blank' ? 'blank' : `a ${kind}`
  }

  items(): SpecValue[] {
    return isSeq(this.#node) ? this.#node.items.map((item) => new SpecValue(item, this.#file)) : []
  }

  /** A map's own entries, then those that it merges in and does not override. */
  entries(): Entry[] {
    const entries = new Map<string, Entry>()
    const seen = new Set<unknown>()
    const pending: SpecValue[] = [this]
    for (let map = pending.pop(); map !== undefined; map = pending.pop()) {
      if (!isMap(map.#node) || seen.has(map.#node)) continue
      seen.add(map.#node)
      for (const pair of map.#node.items) {
        const { text: key, origin } = new SpecValue(pair.key, this.#file)
        const value = new SpecValue(pair.value, this.#file)
        if (key === '<<') for (const merged of value.#mergedMaps().reverse()) pending.push(merged)
        else if (!entries.has(key)) entries.set(key, { key, origin, value })
      }
    }
    return [...entries.values()]
  }

  /** As JSON would hold it. The library's own conversion searches the whole file for each alias. */
  toData(depth = 0): unknown {
    this.#file.valuesLeft -= 1
    if (this.#file.valuesLeft < 0 || depth > deepestValue) {
      const fix = 'Use fewer aliases, or make it in a function node.'
      throw problemAt(this.origin, 'a value is too large or too deeply nested', fix)
    }
    if (isSeq(this.#node)) return this.items().map((item) => item.toData(depth + 1))
    if (isMap(this.#node)) {
      return Object.fromEntries(
        this.entries().map(({ key, value }) => [key, value.toData(depth + 1)]),
      )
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

/** Refuses what is not plain data, and finds every alias's anchor in one pass. */
function checkTree(file: YamlFile): Map<Alias, Node> {
  const anchors = new Map<string, Node>()
  const anchored = new Map<Alias, Node>()
  visit(file.tree, {
    Alias(_, alias, above) {
      const target = anchors.get(alias.source)
      if (target === undefined || above.includes(target)) {
        const fault = `*${alias.source} needs a value marked &${alias.source} that ends before it.`
        throw notYaml(originOf(alias, file), fault)
      }
      anchored.set(alias, target)
    },
    Value(_, node) {
      if (node.anchor !== undefined) anchors.set(node.anchor, node)
      if (node.tag !== undefined && !plainTags.test(node.tag)) {
        throw problemAt(
          originOf(node, file),
          `${file.tree.directives.tagString(node.tag)} is a YAML tag, and a spec is plain data`,
          'Remove it. To negate a condition, write "when: not PATH".',
        )
      }
      if (isMap(node)) requireDistinctKeys(node.items, file)
    },
  })
  return anchored
}

function requireDistinctKeys(pairs: readonly { key: unknown }[], file: YamlFile): void {
  const earlier = new Map<string, unknown>()
  for (const { key } of pairs) {
    if (!isScalar(key)) {
      throw problemAt(originOf(key, file), 'a key must be one name', 'Give each name its own line.')
    }
    const name = textOf(key)
    if (earlier.has(name) && name !== '<<') {
      const fix = `It is also at ${originOf(earlier.get(name), file)}. Keep one of them.`
      throw problemAt(originOf(key, file), `${name} is given twice`, fix)
    }
    earlier.set(name, key)
  }
}
