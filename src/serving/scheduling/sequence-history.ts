import { hash } from 'node:crypto'

/** The state that one version of a model has had for a sequence. */
export interface SequenceRecord {
  readonly version: string
  /** Undefined while the sequence is open. */
  lossCause: string | undefined
}

/** Each line is `+KEY VERSION` for a sequence that has begun, or `-KEY VERSION` for one that was ended. */
export interface SequenceJournal {
  read(): readonly string[]
  append(line: string): void
  replace(lines: readonly string[]): void
}

/** The sequences that have run and that no handler has ended. It outlives workers, models and the server. */
export class SequenceHistory {
  readonly #records = new Map<string, readonly SequenceRecord[]>()
  /** Undefined until the journal has been read. */
  #lineCount: number | undefined

  constructor(
    private readonly journal: SequenceJournal,
    private readonly maxIds = 200_000,
  ) {}

  /** Without a `version`, the latest of any. */
  find(model: string, id: string, version: string | undefined): SequenceRecord | undefined {
    this.#load()
    const records = this.#records.get(keyOf(model, id))
    return records?.findLast((it) => version === undefined || it.version === version)
  }

  add(model: string, id: string, record: SequenceRecord): void {
    this.#change(keyOf(model, id), record.version, record)
  }

  remove(model: string, id: string, version: string): void {
    if (this.find(model, id, version) !== undefined) this.#change(keyOf(model, id), version)
  }

  #load(): number {
    if (this.#lineCount !== undefined) return this.#lineCount
    const lines = this.journal.read()
    for (const line of lines) {
      const [, sign, key, version] = /^([+-])(\S+) (.+)$/.exec(line) ?? []
      if (key === undefined || version === undefined) continue
      const record = { version, lossCause: 'The server has restarted.' }
      this.#set(key, version, sign === '+' ? record : undefined)
    }
    this.#lineCount = lines.length
    return lines.length
  }

  #change(key: string, version: string, record?: SequenceRecord): void {
    this.#lineCount = this.#load() + 1
    this.#set(key, version, record)
    this.journal.append(`${record ? '+' : '-'}${key} ${version}`)
    if (this.#lineCount < 2 * this.maxIds) return
    for (const old of [...this.#records.keys()].slice(0, -this.maxIds)) this.#records.delete(old)
    const kept = [...this.#records]
    this.journal.replace(kept.flatMap(([it, all]) => all.map((one) => `+${it} ${one.version}`)))
    this.#lineCount = kept.length
  }

  #set(key: string, version: string, record: SequenceRecord | undefined): void {
    const others = this.#records.get(key)?.filter((it) => it.version !== version) ?? []
    const records = record ? [...others, record] : others
    this.#records.delete(key)
    if (records.length > 0) this.#records.set(key, records)
  }
}

/** An id is as long as its client likes, and may be a secret. */
function keyOf(model: string, id: string): string {
  return hash('sha256', `${model}/${id}`, 'base64').slice(0, 22)
}
