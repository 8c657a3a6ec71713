import type { Alias, Document, ParsedNode } from 'yaml'
import { YamlFault, yamlLimits, yamlTooDeep, yamlTooLarge } from './yaml-limits.js'

/** An anchored value that has ended. */
interface Anchored {
  readonly node: ParsedNode
  /** Of its text, with its own aliases written out. */
  readonly length: number
  readonly height: number
}

/**
 * Puts each alias's value in its place, in one pass, and refuses a tree that would then pass the
 * limits. The library's own way searches the whole file for each alias.
 */
export function writeOutAliases(
  { isAlias, isCollection, isMap, isSeq }: typeof import('yaml'),
  tree: Document.Parsed,
  textLength: number,
): void {
  const anchors = new Map<string, Anchored | undefined>()
  let length = textLength
  let deepest = 0

  function reach(depth: number, offset: number): void {
    if (depth > yamlLimits.depth) throw new YamlFault(offset, yamlTooDeep)
    deepest = Math.max(deepest, depth)
  }

  function follow({ source, range }: Alias.Parsed, depth: number): ParsedNode {
    const target = anchors.get(source)
    if (target === undefined) {
      const fault = `*${source} needs a value marked &${source} that ends before it.`
      throw new YamlFault(range[0], fault)
    }
    length += target.length
    if (length > yamlLimits.bytes) {
      throw new YamlFault(range[0], `With its aliases written out, the file ${yamlTooLarge}`)
    }
    reach(depth + target.height, range[0])
    // It shares the value's items, and has the alias's line.
    return Object.create(target.node, { range: { value: range } })
  }

  function visit(node: ParsedNode, depth: number): ParsedNode {
    if (isAlias(node)) return follow(node, depth)
    const { anchor, range } = node
    const [lengthBefore, deepestBefore] = [length, deepest]
    deepest = 0
    reach(isCollection(node) ? depth + 1 : depth, range[0])
    if (anchor !== undefined) anchors.set(anchor, undefined)
    if (isSeq(node)) node.items = node.items.map((item) => visit(item, depth + 1))
    for (const pair of isMap(node) ? node.items : []) {
      pair.key = visit(pair.key, depth + 1)
      if (isCollection(pair.key)) {
        const fault = 'A key must be one name. Give each name its own line, and quote {{ and }}.'
        throw new YamlFault(pair.key.range[0], fault)
      }
      pair.value &&= visit(pair.value, depth + 1)
    }
    // A value within may have taken the anchor's name since.
    if (anchor !== undefined && anchors.get(anchor) === undefined) {
      const written = range[1] - range[0] + length - lengthBefore
      anchors.set(anchor, { node, length: written, height: deepest - depth })
    }
    deepest = Math.max(deepest, deepestBefore)
    return node
  }

  tree.contents &&= visit(tree.contents, 0)
}
