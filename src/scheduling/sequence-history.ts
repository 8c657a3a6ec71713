import { hash } from 'node:crypto'

/** The state that one version of a model has had for a sequence. */
export interface SequenceRecord {
  readonly version: string
  /** Undefined while the sequence is open. */
  lossCause: string | undefined
}

const maxIds = 200_000

/** The sequences that have run and that no handler has ended. It outlives workers and models. */
export class SequenceHistory {
  readonly #records = new Map<string, readonly SequenceRecord[]>()

  /** Without a `version`, the latest of any. */
  find(model: string, id: string, version: string | undefined): SequenceRecord | undefined {
    const records = this.#records.get(keyOf(model, id))
    return records?.findLast((it) => version === undefined || it.version === version)
  }

  add(model: string, id: string, record: SequenceRecord): void {
    this.#replace(keyOf(model, id), record.version, [record])
    const [oldest] = this.#records.size > maxIds ? this.#records.keys() : []
    if (oldest !== undefined) this.#records.delete(oldest)
  }

  remove(model: string, id: string, version: string): void {
    this.#replace(keyOf(model, id), version, [])
  }

  #replace(key: string, version: string, added: readonly SequenceRecord[]): void {
    const others = this.#records.get(key)?.filter((it) => it.version !== version) ?? []
    this.#records.delete(key)
    if (others.length + added.length > 0) this.#records.set(key, [...others, ...added])
  }
}

/** An id is as long as its caller likes. */
function keyOf(model: string, id: string): string {
  return hash('sha256', `${model}/${id}`, 'base64')
}
