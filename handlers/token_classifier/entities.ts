// From each token's probabilities to entities, by the rules of transformers' pipeline.

import { highestScores } from '../shared/classification/classifier.js'
import { codePointsOf, type TokenizedText } from '../shared/text/tokenized-text.js'
import type { Tokenizer } from '../shared/text/tokenizer.js'

export const strategies = ['none', 'simple', 'first', 'average', 'max'] as const

export type Strategy = (typeof strategies)[number]

interface Span {
  readonly word: string
  readonly start: number
  readonly end: number
}

interface Scored extends Span {
  readonly score: number
}

interface Labelled extends Scored {
  readonly entity: string
}

export type Entity = (Labelled & { index: number }) | (Scored & { entity_group: string })

export interface ScoredToken {
  /** Among the text's tokens. */
  readonly at: number
  /** In the model's input, which has the special tokens too. */
  readonly index: number
  readonly probabilities: Float64Array
}

type Group<Member> = [Member, ...Member[]]

export function entityFinder(tokenizer: Tokenizer, labels: readonly string[]) {
  function spanOf(text: TokenizedText, at: number): Span & { continuesWord: boolean } {
    const [id, start, end] = [text.get('id', at), text.get('start', at), text.get('end', at)]
    if (id === tokenizer.unknownId)
      return { word: text.slice(start, end), start, end, continuesWord: false }
    const word = tokenizer.tokenOf(id) ?? ''
    // Where the vocabulary does not mark subwords, only a space divides words.
    const continuesWord = tokenizer.marksSubwords
      ? codePointsOf(word).length !== end - start
      : start > 0 && !text.slice(start - 1, start + 1).includes(' ')
    return { word, start, end, continuesWord }
  }

  function joined(spans: Group<Span>): Span {
    const word = tokenizer.joinTokens(spans.map((it) => it.word))
    return { word, start: spans[0].start, end: (spans.at(-1) as Span).end }
  }

  function bestLabel(probabilities: Float64Array): { entity: string; score: number } {
    const [{ index, score } = { index: 0, score: 0 }] = highestScores(probabilities, 1)
    return { entity: labels[index] as string, score }
  }

  function labelOfWord(tokens: Group<ScoredToken>, strategy: Strategy) {
    const [{ probabilities: first }] = tokens
    if (strategy === 'first') return bestLabel(first)
    if (strategy === 'average')
      return bestLabel(first.map((_, label) => mean(tokens, (it) => it.probabilities[label] ?? 0)))
    return tokens
      .map(({ probabilities }) => bestLabel(probabilities))
      .reduce((best, next) => (next.score > best.score ? next : best))
  }

  /** The entities in one window of `text`. */
  return (text: TokenizedText, scored: readonly ScoredToken[], strategy: Strategy): Entity[] => {
    const tokens = scored.map((token) => ({ ...token, ...spanOf(text, token.at) }))
    const eachAlone = () =>
      tokens.map(({ probabilities, index, word, start, end }) => ({
        ...bestLabel(probabilities),
        ...{ index, word, start, end },
      }))
    if (strategy === 'none') return eachAlone()
    const parts: Labelled[] =
      strategy === 'simple'
        ? eachAlone()
        : groupsOf(tokens, (token) => token.continuesWord).map((word) => ({
            ...labelOfWord(word, strategy),
            ...joined(word),
          }))
    return groupsOf(parts, continuesEntity).map((group) => ({
      entity_group: group[0].entity.replace(/^[^-]*-/, ''),
      score: mean(group, (it) => it.score),
      ...joined(group),
    }))
  }
}

/** Any label but one with `B-` continues an entity of its own type. */
function continuesEntity({ entity }: Labelled, previous: Labelled): boolean {
  const typeOf = (label: string): string => label.replace(/^[BI]-/, '')
  return !entity.startsWith('B-') && typeOf(entity) === typeOf(previous.entity)
}

function groupsOf<Member>(
  members: readonly Member[],
  continues: (member: Member, previous: Member) => boolean,
): Group<Member>[] {
  const groups: Group<Member>[] = []
  for (const [at, member] of members.entries()) {
    if (at > 0 && continues(member, members[at - 1] as Member)) groups.at(-1)?.push(member)
    else groups.push([member])
  }
  return groups
}

function mean<Member>(members: Group<Member>, numberOf: (member: Member) => number): number {
  return members.reduce((total, member) => total + numberOf(member), 0) / members.length
}

export function labelOf(entity: Entity): string {
  return 'entity' in entity ? entity.entity : entity.entity_group
}

/** Where windows disagree, the longer entity wins, and then the likelier. */
export function withoutOverlaps(entities: readonly Entity[]): Entity[] {
  const kept: Entity[] = []
  for (const entity of entities.toSorted((one, other) => one.start - other.start)) {
    const last = kept.at(-1)
    if (last === undefined || entity.start >= last.end) kept.push(entity)
    else {
      const longerBy = entity.end - entity.start - (last.end - last.start)
      if ((longerBy || entity.score - last.score) > 0) kept[kept.length - 1] = entity
    }
  }
  return kept
}
