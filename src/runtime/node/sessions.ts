// A handler's sessions: its model's, and those that it opens with `context.openSession`.

import { statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { findActivations } from '../../artifacts/onnx/activation.js'
import { hasZipMap, type Model, readModel } from '../../artifacts/onnx/graph.js'
import { withoutZipMap } from '../../artifacts/onnx/graph-edit.js'
import { requireDataFiles } from '../../artifacts/onnx/model-files.js'
import { sum } from '../../base/core/collections.js'
import { messageOf } from '../../base/core/errors.js'
import type { Session } from '../../base/core/handler.js'
import { Mutex } from '../../base/core/mutex.js'
import { confine } from '../../base/formats/paths.js'
import { type OpenedSession, openOnFirstProvider } from '../onnx/open.js'
import type { ModelSource, SessionHost } from '../onnx/runtime.js'
import type { OnnxSession } from '../onnx/session.js'
import type { Outcomes, ProviderChoice, WorkerSpec } from '../wire/messages.js'

export async function sourceOf(file: string, graph: Model): Promise<ModelSource> {
  const facts = { metadata: graph.metadata, activations: findActivations(graph) }
  return { file, bytes: hasZipMap(graph) ? await withoutZipMap(file) : undefined, graph, facts }
}

export class HandlerSessions {
  /** That of the first session. */
  provider: ProviderChoice | undefined
  readonly main: OnnxSession | undefined
  readonly #others = new Map<string, OnnxSession>()
  /** A thread asks its host for one session at a time. */
  readonly #opening = new Mutex()

  constructor(
    private readonly spec: WorkerSpec,
    private readonly host: SessionHost,
    main: OpenedSession | undefined,
  ) {
    this.provider = main?.provider
    this.main = main?.session
  }

  readonly open = (fileName: string): Promise<Session> =>
    this.#opening.run(async () => {
      const file = this.#find(fileName)
      const known = file === this.spec.modelFile ? this.main : this.#others.get(file)
      if (known !== undefined) return known
      const { session, provider } = await this.#openFile(file).catch((error: unknown) => {
        throw new Error(`${fileName} cannot be opened: ${messageOf(error)}`)
      })
      this.provider ??= provider
      this.#others.set(file, session)
      return session
    })

  /** Adds the other sessions' runs to those of the model in a batch's timing. */
  counting(runBatch: () => Promise<Outcomes>): Promise<Outcomes> {
    if (this.#others.size === 0) return runBatch()
    const startedAt = performance.now()
    return runBatch().then(({ timing, ...ended }) => {
      const others = [...this.#others.values()].map((it) => it.takeUse(startedAt))
      const uses = [timing?.model ?? [], others].flat().filter(({ runs }) => runs > 0)
      if (timing === undefined || uses.length === 0) return { ...ended, timing }
      const total = (key: 'runs' | 'rows' | 'runMs'): number => sum(uses.map((it) => it[key]))
      const leadMs = Math.min(...uses.map((it) => it.leadMs))
      const model = { runs: total('runs'), rows: total('rows'), runMs: total('runMs'), leadMs }
      return { ...ended, timing: { ...timing, model } }
    })
  }

  forgetUse(): void {
    for (const session of [this.main, ...this.#others.values()]) session?.takeUse(0)
  }

  async release(): Promise<void> {
    await this.#opening.idle()
    for (const session of [this.main, ...this.#others.values()]) await session?.release()
  }

  #find(fileName: string): string {
    const name = typeof fileName === 'string' ? confine(fileName) : undefined
    if (!name) {
      throw new Error(
        `openSession() takes the name of a file in the model's folder, not ${JSON.stringify(fileName)}.`,
      )
    }
    const { modelFile, modelDir } = this.spec
    const found = [modelFile === undefined ? modelDir : dirname(modelFile), modelDir]
      .map((folder) => join(folder, name))
      .find((path) => statSync(path, { throwIfNoEntry: false })?.isFile())
    if (found !== undefined) return found
    throw new Error(`The model has no file ${name}. Put it in the model's folder or archive.`)
  }

  #openFile(file: string): Promise<OpenedSession> {
    const { spec, provider } = this
    const read = async (): Promise<ModelSource> => {
      await requireDataFiles(file)
      return sourceOf(file, await readModel(file))
    }
    const providers = provider
      ? [{ ...provider, hardwareOnly: false, isNamed: true }]
      : spec.providers
    // These settings describe the model's own inputs, and the batches that the server makes of them.
    const { fixedRows, tensorrtMinShapes, tensorrtMaxShapes, ...gpu } = spec.gpu
    // A file that has been replaced gets a new session.
    const name = `${file} ${statSync(file).mtimeMs}`
    return openOnFirstProvider({ name, read }, { ...spec, providers, gpu }, this.host)
  }
}
