import type { ServerConfig } from '../../base/config/server-config.js'
import { explain } from '../../base/core/errors.js'
import { type Logger, quietLogger } from '../../base/core/logger.js'
import type { SettingsChange } from '../../base/core/model-settings.js'
import { withDefined } from '../../base/core/records.js'
import type { PreparedModel } from '../../base/core/servable.js'
import { redactUrl } from '../../base/formats/messages.js'
import type { Note } from '../../base/formats/values.js'
import type { Finding, Verdict } from './finding.js'
import { describeConfigKeys, describeRuntime, describeScale } from './model-facts.js'
import { checkHandler } from './python.js'
import { type Fate, isRemote } from './survey.js'

/** Turns the opening of one model into a finding. Not for two at once: they would share their notes. */
export class ModelTrial {
  readonly #notes: Note[] = []

  /** What the server would log of the model goes into its finding. */
  readonly logger: Logger = {
    ...quietLogger,
    info: (text: unknown) => this.#notes.push({ level: 'info', message: String(text) }),
    warn: (text: unknown) => this.#notes.push({ level: 'warn', message: String(text) }),
  }

  constructor(private readonly config: ServerConfig) {}

  /** `open` gives nothing for a model that is left out. `change` is what scale calls have done. */
  async run(
    topic: string,
    source: { readonly url: string },
    fate: Fate,
    open: () => Promise<PreparedModel | undefined>,
    change: SettingsChange = {},
  ): Promise<Finding> {
    const shown = redactUrl(source.url)
    if (isRemote(source, this.config.model_store)) {
      return { status: 'absent', topic, text: `${shown} is fetched at start, and was not checked.` }
    }
    this.#notes.length = 0
    let candidate: PreparedModel | undefined
    try {
      candidate = await open()
      const details = this.#notes.map(({ message }) => message)
      if (candidate === undefined) return { status: 'warn', topic, text: details.join(' ') }
      return { topic, ...(await this.#describe(candidate, shown, fate, change)) }
    } catch (error) {
      return { status: fate.ifBroken, topic, text: `${shown} cannot load: ${explain(error)}` }
    } finally {
      await candidate?.discard()
    }
  }

  async #describe(
    { name, version, plan: asOpened }: PreparedModel,
    shown: string,
    { when, ifBroken }: Fate,
    change: SettingsChange,
  ): Promise<Verdict> {
    const plan = { ...asOpened, settings: withDefined(asOpened.settings, change) }
    const { obstacles, remarks } = await checkHandler(plan, this.config)
    const { workers } = plan.settings
    // With no worker to start, nothing fails until one is asked for.
    const isIdle = 'minWorkers' in workers && workers.minWorkers === 0
    const isSound = this.#notes.every(({ level }) => level === 'info')
    const outcome = obstacles.length === 0 ? when : `${when}, but cannot run yet`
    return {
      status: obstacles.length === 0 ? (isSound ? 'ok' : 'warn') : isIdle ? 'warn' : ifBroken,
      text: `${shown}: ${name} ${version} ${outcome}. ${describeRuntime(plan)}`,
      details: [
        ...obstacles,
        ...remarks,
        describeScale(plan),
        ...describeConfigKeys(plan),
        ...this.#notes.map(({ message }) => message),
      ],
    }
  }
}
