import { setImmediate as nextTurn } from 'node:timers/promises'
import type { Alias, CST, Document, ParsedNode, Tags } from 'yaml'
import { redactUrlsIn } from './messages.js'
import { hasUnknownBytes, notUtf8Fault } from './text-file.js'

/** YAML is read on the HTTP thread, so these bound the time for which a file can hold it. */
export const yamlLimits = {
  /** As written, and also with each alias written out. */
  bytes: 512 * 1024,
  tokens: 100_000,
  depth: 100,
} as const

export const yamlTooLarge =
  `is larger than ${yamlLimits.bytes / 1024} KiB, the limit. ` +
  'Move long lists into a file that the handler reads.'

export const yamlTooDeep = `Values are nested more than ${yamlLimits.depth} deep, the limit. Flatten them.`

/** What is wrong at an offset in the text. */
export class YamlFault extends Error {
  constructor(
    readonly offset: number,
    message: string,
  ) {
    super(message)
  }
}

type Library = typeof import('yaml')

export interface YamlFile {
  /** It holds no alias, and no map in it has a key twice. */
  readonly tree: Document.Parsed
  /** `FILE:LINE` of an offset in the text. */
  at(offset: number | undefined): string
  refuseKey(origin: string, fault: string, fix: string): Error
}

/** A few milliseconds of work, after which other requests get a turn. */
const tokensPerTurn = 2000

/** Parses YAML as editors save it and as web pages paste it. A fault is thrown as `refuse` makes it. */
export async function parseYaml(
  source: string,
  fileName: string,
  refuse: (origin: string, fault: string) => Error,
  refuseKey = (origin: string, fault: string, fix: string) => refuse(origin, `${fault}. ${fix}`),
): Promise<YamlFile> {
  if (source.length > yamlLimits.bytes) throw refuse(fileName, `The file ${yamlTooLarge}`)
  const yaml = await import('yaml')
  const lines = new yaml.LineCounter()
  const at = (offset: number | undefined): string =>
    offset === undefined ? fileName : `${fileName}:${lines.linePos(offset).line}`
  const text = source.replace(/\r\n?/g, '\n')
  try {
    if (text.includes('\0')) {
      throw new YamlFault(0, 'The file is not text, or is UTF-16 with no BOM. Save it as UTF-8.')
    }
    const tree = compose(yaml, await tokenize(yaml, text, lines.addNewLine), text.length)
    await nextTurn()
    forRepeatedKeys(yaml, tree, (key, first, second) => {
      const fix = `It is also at ${at(first)}. Keep one of them.`
      throw refuseKey(at(second), `${redactUrlsIn(key)} is given twice`, fix)
    })
    writeOutAliases(yaml, tree, text.length)
    return { tree, at, refuseKey }
  } catch (error) {
    throw error instanceof YamlFault ? refuse(at(error.offset), redactUrlsIn(error.message)) : error
  }
}

/** The library's first two stages, run by hand so that they can pause, and stop at a limit. */
async function tokenize(
  { CST, Lexer, Parser }: Library,
  text: string,
  onLine: (offset: number) => void,
): Promise<CST.Token[]> {
  const parser = new Parser(onLine)
  const tokens: CST.Token[] = []
  let count = 0
  // A block of text may start as a comment does.
  let isText = false
  onLine(0)
  for (const lexeme of new Lexer().lex(text.replaceAll('\u00a0', ' '))) {
    // Within quotes, a no-break space is meant.
    const isQuoted = /^["']/.test(lexeme)
    const { offset } = parser
    if (hasUnknownBytes(lexeme) && (isText || lexeme[0] !== '#'))
      throw new YamlFault(offset, notUtf8Fault)
    isText = lexeme === CST.SCALAR
    tokens.push(...parser.next(isQuoted ? text.slice(offset, offset + lexeme.length) : lexeme))
    // The stack also holds the document and the value that is being read.
    if (parser.stack.length > yamlLimits.depth + 2) throw new YamlFault(parser.offset, yamlTooDeep)
    if (lexeme === CST.SCALAR || lexeme[0] === ' ') continue
    if (++count % tokensPerTurn === 0) await nextTurn()
    if (count > yamlLimits.tokens) {
      throw new YamlFault(
        parser.offset,
        `The file has more than ${yamlLimits.tokens} values, signs and lines, the limit. ` +
          'Move long lists into a file that the handler reads.',
      )
    }
  }
  return [...tokens, ...parser.end()]
}

function compose({ Composer }: Library, tokens: CST.Token[], length: number): Document.Parsed {
  const composer = new Composer({
    merge: true,
    resolveKnownTags: false,
    uniqueKeys: false,
    customTags: withoutOddTags,
  })
  let first: YamlFault | undefined
  // The composer would go on after a fault, and a file may have one in each character.
  function onError(where: Place, _code: string, message: string, isWarning?: boolean): void {
    if (isWarning) return
    first ??= new YamlFault(offsetOf(where), `${message.slice(0, 200)}.`)
    throw first
  }
  Object.assign(composer, { onError })
  const stray = tokens.findIndex(({ type }) => type === 'error')
  const [tree, second] = composer.compose(tokens.slice(0, stray + 1 || undefined), true, length)
  const [problem] = tree?.errors ?? []
  if (tree === undefined || problem !== undefined) {
    throw new YamlFault(problem?.pos[0] ?? 0, `${problem?.message.slice(0, 200)}.`)
  }
  if (second === undefined) return tree
  throw new YamlFault(second.range[0], 'A second YAML document starts here. Keep only one.')
}

/** The library's own check takes the square of a map's size, and tells `1` from `"1"`. */
function forRepeatedKeys(
  { isScalar, visit }: Library,
  tree: Document.Parsed,
  found: (key: string, firstOffset: number, secondOffset: number) => void,
): void {
  visit(tree, {
    Map(_, { items }) {
      const earlier = new Map<string, number>()
      for (const { key } of items) {
        if (!isScalar(key) || key.source === undefined || key.source === '<<') continue
        const [first, offset] = [earlier.get(key.source), key.range?.[0] ?? 0]
        if (first !== undefined) found(key.source, first, offset)
        earlier.set(key.source, offset)
      }
    },
  })
}

/** A file marked as YAML 1.1 would get sets, bytes and lists of pairs, which are no plain data. */
function withoutOddTags(tags: Tags): Tags {
  return tags.filter((it) => typeof it === 'string' || !/:(binary|omap|pairs|set)$/.test(it.tag))
}

type Place = number | readonly [number, ...number[]] | { readonly offset: number }

function offsetOf(where: Place): number {
  if (typeof where === 'number') return where
  return 'offset' in where ? where.offset : where[0]
}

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
function writeOutAliases(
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
