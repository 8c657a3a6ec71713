// Parses YAML as editors save it and as web pages paste it.
import { setImmediate as nextTurn } from 'node:timers/promises'
import type { Alias, CST, Document, ParsedNode, YAMLMap } from 'yaml'
import { redactUrlsIn } from './messages.js'
import { hasUnknownBytes, notUtf8Problem } from './text-file.js'
import type { YamlFile, YamlValue } from './yaml-value.js'

type Library = typeof import('yaml')

/** YAML is parsed on the HTTP thread, so these bound its cost. `bytes` counts expanded aliases too. */
export const yamlLimits = { bytes: 512 * 1024, tokens: 100_000, depth: 100 } as const

const longListFix = 'Move long lists into a file that the handler reads.'
export const yamlTooLarge = `is larger than ${yamlLimits.bytes / 1024} KiB, the limit. ${longListFix}`
const tooDeep = `Values are nested more than ${yamlLimits.depth} deep, the limit. Flatten them.`

/** A few milliseconds of work, after which other requests get a turn. */
const tokensPerTurn = 2000

class YamlSyntaxError extends Error {
  constructor(
    readonly offset: number,
    message: string,
  ) {
    super(message)
  }
}

/** Resolves with the file's root. `syntaxError` and `valueError` make errors in the caller's wording. */
export async function parseYaml(
  source: string,
  name: string,
  syntaxError: (origin: string, problem: string) => Error,
  valueError: YamlFile['valueError'] = (origin, problem, fix) =>
    syntaxError(origin, `${problem}. ${fix ?? ''}`.trimEnd()),
): Promise<YamlValue> {
  if (source.length > yamlLimits.bytes) throw syntaxError(name, `The file ${yamlTooLarge}`)
  const [yaml, { YamlValue }] = await Promise.all([import('yaml'), import('./yaml-value.js')])
  const lines = new yaml.LineCounter()
  const at = (offset: number): string => `${name}:${lines.linePos(offset).line}`
  const text = source.replace(/\r\n?/g, '\n')
  try {
    if (text.includes('\0')) {
      throw new YamlSyntaxError(
        0,
        'The file is not text, or is UTF-16 with no BOM. Save it as UTF-8.',
      )
    }
    const tree = compose(yaml, await tokenize(yaml, text, lines.addNewLine), text.length)
    await nextTurn()
    const file = { name, tree, at, valueError }
    expandAliases(yaml, file, text.length)
    return new YamlValue(file, tree.contents)
  } catch (error) {
    if (!(error instanceof YamlSyntaxError)) throw error
    throw syntaxError(at(error.offset), redactUrlsIn(error.message))
  }
}

/** `parseDocument` can neither pause nor stop at a limit, and a thread for it would slow each load. */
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
      throw new YamlSyntaxError(offset, notUtf8Problem)
    isText = lexeme === CST.SCALAR
    tokens.push(...parser.next(isQuoted ? text.slice(offset, offset + lexeme.length) : lexeme))
    // The stack also holds the document and the value that is being read.
    if (parser.stack.length > yamlLimits.depth + 2)
      throw new YamlSyntaxError(parser.offset, tooDeep)
    if (lexeme === CST.SCALAR || lexeme[0] === ' ') continue
    if (++count % tokensPerTurn === 0) await nextTurn()
    if (count > yamlLimits.tokens) {
      throw new YamlSyntaxError(
        parser.offset,
        `The file has more than ${yamlLimits.tokens} values, signs and lines, the limit. ${longListFix}`,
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
    // A file marked as YAML 1.1 would get sets, bytes and lists of pairs, which are not plain data.
    customTags: (tags) =>
      tags.filter((it) => typeof it === 'string' || !/:(binary|omap|pairs|set)$/.test(it.tag)),
  })
  let first: YamlSyntaxError | undefined
  // The composer would go on after an error, and a file may have one in each character.
  type Position = number | [number] | { offset: number }
  function onError(where: Position, _code: string, message: string, isWarning?: boolean): void {
    if (isWarning) return
    const offset = typeof where === 'number' ? where : 'offset' in where ? where.offset : where[0]
    first ??= new YamlSyntaxError(offset, `${message.slice(0, 200)}.`)
    throw first
  }
  Object.assign(composer, { onError })
  const stray = tokens.findIndex(({ type }) => type === 'error')
  const [tree, second] = composer.compose(tokens.slice(0, stray + 1 || undefined), true, length)
  const [problem] = tree?.errors ?? []
  if (tree === undefined || problem !== undefined) {
    throw new YamlSyntaxError(problem?.pos[0] ?? 0, `${problem?.message.slice(0, 200)}.`)
  }
  if (second === undefined) return tree
  throw new YamlSyntaxError(second.range[0], 'A second YAML document starts here. Keep only one.')
}

/**
 * Replaces each alias with its value and checks each map, in one pass. The library searches the whole
 * file for each alias, and compares each key of a map with every other.
 */
function expandAliases(yaml: Library, file: YamlFile, textLength: number): void {
  /** Undefined until the value has ended. `length` is that of its text, with aliases expanded. */
  const anchors = new Map<
    string,
    { node: ParsedNode; length: number; height: number } | undefined
  >()
  let length = textLength
  let deepest = 0

  function reach(depth: number, offset: number): void {
    if (depth > yamlLimits.depth) throw new YamlSyntaxError(offset, tooDeep)
    deepest = Math.max(deepest, depth)
  }

  function follow({ source, range }: Alias.Parsed, depth: number): ParsedNode {
    const target = anchors.get(source)
    if (target === undefined) {
      const problem = `*${source} needs a value marked &${source} that ends before it.`
      throw new YamlSyntaxError(range[0], problem)
    }
    length += target.length
    if (length > yamlLimits.bytes) {
      throw new YamlSyntaxError(range[0], `With its aliases written out, the file ${yamlTooLarge}`)
    }
    reach(depth + target.height, range[0])
    // It shares the value's items, and has the alias's line.
    return Object.create(target.node, { range: { value: range } })
  }

  function visit(node: ParsedNode, depth: number): ParsedNode {
    if (yaml.isAlias(node)) return follow(node, depth)
    const { anchor, range } = node
    const [lengthBefore, deepestBefore] = [length, deepest]
    deepest = 0
    reach(yaml.isCollection(node) ? depth + 1 : depth, range[0])
    if (anchor !== undefined) anchors.set(anchor, undefined)
    if (yaml.isSeq(node)) node.items = node.items.map((item) => visit(item, depth + 1))
    if (yaml.isMap(node)) {
      for (const pair of node.items) {
        pair.key = visit(pair.key, depth + 1)
        pair.value &&= visit(pair.value, depth + 1)
      }
      checkKeys(yaml, file, node)
    }
    // A value within may have taken the anchor's name since.
    if (anchor !== undefined && anchors.get(anchor) === undefined) {
      const written = range[1] - range[0] + length - lengthBefore
      anchors.set(anchor, { node, length: written, height: deepest - depth })
    }
    deepest = Math.max(deepest, deepestBefore)
    return node
  }

  file.tree.contents &&= visit(file.tree.contents, 0)
}

function checkKeys({ isMap, isScalar, isSeq }: Library, file: YamlFile, map: YAMLMap.Parsed): void {
  const offsets = new Map<string, number>()
  for (const { key, value } of map.items) {
    const [offset] = key.range
    if (!isScalar(key)) {
      const problem = 'A key must be one name. Give each name its own line, and quote {{ and }}.'
      throw new YamlSyntaxError(offset, problem)
    }
    if (key.source === '<<') {
      if ((isSeq(value) ? value.items : [value]).every(isMap)) continue
      throw file.valueError(file.at(offset), '<< must be a map', 'Write <<: *ANCHOR.')
    }
    const earlier = offsets.get(key.source)
    if (earlier !== undefined) {
      const fix = `It is also at ${file.at(earlier)}. Keep one of them.`
      throw file.valueError(file.at(offset), `${redactUrlsIn(key.source)} is given twice`, fix)
    }
    offsets.set(key.source, offset)
  }
}
