import { readFile } from 'node:fs/promises'
import type { ModelValues } from '../config/model-keys.js'
import { messageOf, ServeError, systemCodeOf } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { SettingsChange } from '../core/model-settings.js'
import { isRecord } from '../core/records.js'
import { decodeText } from '../formats/text.js'
import { writeAtomically } from './atomic-file.js'

/** A register call, as it was made. */
interface Registration {
  readonly name: string
  url: string
  storedAs: string | undefined
  /** It has been unregistered, but had accepted work left. */
  isDraining?: boolean
  readonly registration: ModelValues
}

export interface ModelRecord extends Registration {
  readonly version: string
  readonly handler: string | undefined
  /** What scale calls have changed since. */
  change: SettingsChange
  /** Set if it was made the default: the versions of its name that were named at start then. */
  defaultOver?: readonly string[] | undefined
}

export interface WorkflowRecord extends Registration {
  /** By node. */
  readonly changes: [node: string, change: SettingsChange][]
}

interface Contents {
  models: ModelRecord[]
  workflows: WorkflowRecord[]
}

const format = 1

/** What was registered through the management API, kept on disk so that a restart brings it back. */
export class Snapshot {
  readonly #logger: Logger
  readonly #contents: Contents
  #lastWrite: Promise<void> = Promise.resolve()

  /** Without a path, nothing is read or written. */
  static async open(path: string | undefined, logger: Logger): Promise<Snapshot> {
    const contents = path === undefined ? undefined : await read(path)
    return new Snapshot(path, contents ?? { models: [], workflows: [] }, logger)
  }

  private constructor(
    readonly path: string | undefined,
    contents: Contents,
    logger: Logger,
  ) {
    this.#contents = contents
    this.#logger = logger
  }

  get models(): readonly ModelRecord[] {
    return this.#contents.models
  }

  get workflows(): readonly WorkflowRecord[] {
    return this.#contents.workflows
  }

  /** Resolves once the edit is on disk. A failure is logged, since the call itself has worked. */
  edit(change: (contents: Contents) => void): Promise<void> {
    const toText = (): string => `${JSON.stringify({ format, ...this.#contents }, null, 2)}\n`
    const before = toText()
    change(this.#contents)
    const [text, { path }] = [toText(), this]
    if (path === undefined || text === before) return this.#lastWrite
    this.#lastWrite = this.#lastWrite
      .then(() => writeAtomically(path, text))
      .catch((error: unknown) =>
        this.#logger.error(
          `Cannot write ${path}, so this change will not survive a restart: ${messageOf(error)}`,
        ),
      )
    return this.#lastWrite
  }
}

async function read(path: string): Promise<Contents | undefined> {
  const refuse = (cause: string): ServeError =>
    new ServeError(
      'INVALID_CONFIG',
      `Cannot restore from ${path}`,
      `${cause}. Mend or move the file, or start with --ncs to leave it alone.`,
    )
  let parsed: unknown
  try {
    parsed = JSON.parse(decodeText(await readFile(path)))
  } catch (error) {
    if (systemCodeOf(error) === 'ENOENT' || systemCodeOf(error) === 'ENOTDIR') return undefined
    throw refuse(messageOf(error))
  }
  if (isRecord(parsed) && Number(parsed.format) > format)
    throw refuse('A newer version of ortserve wrote it')
  const isRegistration = (item: unknown): item is Record<string, unknown> =>
    isRecord(item) &&
    typeof item.name === 'string' &&
    typeof item.url === 'string' &&
    isRecord(item.registration)
  const isModel = (item: unknown): boolean => isRegistration(item) && isRecord(item.change)
  const isWorkflow = (item: unknown): boolean => isRegistration(item) && Array.isArray(item.changes)
  const { models, workflows } = isRecord(parsed)
    ? parsed
    : { models: undefined, workflows: undefined }
  if (
    Array.isArray(models) &&
    Array.isArray(workflows) &&
    models.every(isModel) &&
    workflows.every(isWorkflow)
  ) {
    return { models, workflows }
  }
  throw refuse('It is not a list of models and workflows')
}
