import type { Generation, GeneratorSetup, ScoreOrder } from '../../base/core/generation.js'
import type { Outcome } from '../../base/core/inference.js'
import type { StepResult } from '../../base/core/worker.js'
import { BatchResponses } from '../node/responses.js'
import { decodeFor } from '../node/run-batch.js'
import {
  type ServerLink,
  type StepTask,
  unpackBatch,
  type WorkerRequest,
  type WorkerSpec,
} from '../wire/messages.js'
import type { Engine, Work } from './engine.js'

interface Call {
  readonly answers: BatchResponses
  readonly generation: Generation
  readonly work: Work
  verdicts: readonly string[] | 'awaited' | undefined
}

type News = Pick<StepResult, 'outcomes' | 'toScore' | 'generated' | 'promptTokens'>

/** The requests that one worker holds: from their bytes to the engine, and from there to outcomes. */
export class Calls {
  readonly #calls = new Map<number, Call>()
  #outcomes: (readonly [number, Outcome])[] = []

  constructor(
    private readonly engine: Engine,
    private readonly setup: GeneratorSetup,
    private readonly spec: WorkerSpec,
    private readonly link: ServerLink,
  ) {}

  async step({ batch, keys, leaving, verdicts }: StepTask): Promise<News> {
    this.#outcomes = []
    for (const [index, request] of unpackBatch(batch).entries()) {
      await this.#begin(keys[index] as number, request)
    }
    for (const key of leaving) this.#forget(key)
    for (const [key, answers] of verdicts) {
      const call = this.#calls.get(key)
      if (call !== undefined) call.verdicts = answers
    }
    const promptTokens = await this.engine.step()
    const generated: [number, number][] = []
    const toScore: [number, ScoreOrder][] = []
    for (const [key, call] of this.#calls) {
      if (call.work.generated > 0) generated.push([key, call.work.generated])
      call.work.generated = 0
      try {
        const order = this.#follow(key, call)
        if (order !== undefined) toScore.push([key, order])
      } catch (error) {
        call.answers.fail(0, error)
      }
      if (call.answers.hasEnded(0)) await this.#end(key, call.answers)
    }
    return { outcomes: this.#outcomes, toScore, generated, promptTokens }
  }

  async #begin(key: number, arrived: WorkerRequest): Promise<void> {
    const answers = new BatchResponses(this.link, [arrived], this.spec)
    try {
      const request = await decodeFor(answers, arrived, 0, { spec: this.spec, session: undefined })
      const canStream = arrived.protocol === undefined && !arrived.node?.wantsValue
      const generation = await this.setup.begin(request, canStream)
      const work = this.engine.add(generation.prompts)
      this.#calls.set(key, { answers, generation, work, verdicts: undefined })
    } catch (error) {
      answers.fail(0, error)
      await this.#end(key, answers)
    }
  }

  /** Passes on what the step gave this call. Gives what must be scored before it can end. */
  #follow(key: number, call: Call): ScoreOrder | undefined {
    const { answers, generation, work, verdicts } = call
    if (work.error !== undefined) throw work.error
    const { stream } = generation
    const send = (data: string): void => {
      if (stream === undefined || data === '') return
      const payload = { contentType: stream.contentType, data }
      this.#outcomes.push([key, { kind: 'chunk', payload }])
    }
    send(stream?.take() ?? '')
    if (work.open > 0 || verdicts === 'awaited') return undefined
    const order = verdicts === undefined ? generation.toScore() : undefined
    if (order !== undefined) {
      call.verdicts = 'awaited'
      return order
    }
    const result = generation.finish(verdicts ?? [])
    if (stream !== undefined) send(String(result))
    answers.respond(0, stream === undefined ? result : '')
    return undefined
  }

  async #end(key: number, answers: BatchResponses): Promise<void> {
    this.#forget(key)
    for (const [, outcome] of await answers.finish()) this.#outcomes.push([key, outcome])
  }

  #forget(key: number): void {
    const call = this.#calls.get(key)
    if (call !== undefined) this.engine.remove(call.work)
    this.#calls.delete(key)
  }
}
