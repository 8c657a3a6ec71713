import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readFileSync,
  renameSync,
  writeFileSync,
} from 'node:fs'
import { dirname } from 'node:path'
import { messageOf, ServeError, systemCodeOf } from '../base/core/errors.js'
import type { Logger } from '../base/core/logger.js'

const format = 1
const header = `format ${format}`

/** Lines that outlast the server. Each is written before its request runs, so a crash loses none. */
export class SequenceFile {
  #hasWarned = false

  constructor(
    private readonly path: string,
    private readonly logger: Logger,
  ) {
    const text = existsSync(path) ? this.#attempt(() => readFileSync(path, 'latin1')) : undefined
    if (Number(/^format (\d+)/.exec(text ?? '')?.[1]) > format) {
      const detail = 'Upgrade, or move that file away.'
      throw new ServeError('INTERNAL', `A newer version of ortserve wrote ${path}`, detail)
    }
  }

  read(): string[] {
    const text = this.#attempt(() => readFileSync(this.path, 'utf8'))
    return text?.split('\n').filter((line) => line !== '' && line !== header) ?? []
  }

  append(line: string): void {
    // The break comes first, so that a line which a full disk cut short spoils no other.
    this.#write(() => appendFileSync(this.path, `${existsSync(this.path) ? '' : header}\n${line}`))
  }

  replace(lines: readonly string[]): void {
    this.#write(() => {
      writeFileSync(`${this.path}.draft`, [header, ...lines].join('\n'))
      renameSync(`${this.path}.draft`, this.path)
    })
  }

  #write(write: () => void): void {
    this.#attempt(() => {
      mkdirSync(dirname(this.path), { recursive: true })
      write()
    })
  }

  #attempt<Result>(action: () => Result): Result | undefined {
    try {
      return action()
    } catch (error) {
      if (this.#hasWarned || systemCodeOf(error) === 'ENOENT') return undefined
      this.#hasWarned = true
      this.logger.error(
        `Sequence ids will not outlast a restart: ${messageOf(error)}. Make room on that disk, or move state_dir.`,
      )
      return undefined
    }
  }
}
