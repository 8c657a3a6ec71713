import type { Declaration, Handler } from '../../base/core/handler.js'
import type { TensorInputs, Tensors } from '../../base/core/tensor.js'
import type { Answers } from './answers.js'
import { type Item, join, measure, split } from './collate.js'
import {
  attempt,
  attemptEach,
  type BatchDriver,
  type Client,
  type HandlerScope,
} from './handler-call.js'
import { planRuns } from './plan-runs.js'
import type { OnnxSession } from './session.js'
import { checkInputs } from './signature.js'

interface ClientItem extends Item {
  readonly client: Client
  /** Takes what `postprocess` made of this item. */
  readonly accept: (result: unknown) => void
}

/** For a handler with `preprocess` and `postprocess`: the server joins, runs and splits. */
export function driveSteps(
  handler: Handler,
  { context, on }: HandlerScope,
  session: OnnxSession,
  { padding = {}, outputs: outputNames }: Declaration,
  runCost: number,
): BatchDriver {
  function toItem(given: TensorInputs, client: Client, accept: ClientItem['accept']): ClientItem {
    const { inputs, rows, length, shapeKey } = measure(
      checkInputs(given, session.inputMetadata),
      padding,
    )
    return { inputs, rows, length, shapeKey, client, accept }
  }

  function toItems(prepared: unknown, client: Client, answers: Answers): ClientItem[] {
    const give = (result: unknown): void => answers.give(client.index, result)
    if (!Array.isArray(prepared)) return [toItem(prepared as TensorInputs, client, give)]
    const results = new Array<unknown>(prepared.length)
    let missing = prepared.length
    if (missing === 0) give(results)
    return prepared.map((inputs: TensorInputs, position) =>
      toItem(inputs, client, (result) => {
        if (result instanceof Error) throw result
        results[position] = result
        if (--missing === 0) give(results)
      }),
    )
  }

  async function runModel(items: readonly ClientItem[]): Promise<Tensors[] | undefined> {
    const [only] = items
    if (only !== undefined && items.length === 1) {
      return [await session.runChecked(only.inputs, outputNames)]
    }
    return split(await session.runChecked(join(items, padding), outputNames), items, padding)
  }

  /** A run that fails is halved until the items at fault are alone. */
  async function runAndAnswer(planned: readonly ClientItem[], answers: Answers): Promise<void> {
    const items = planned.filter(({ client }) => !answers.isAnswered(client.index))
    const [first] = items
    if (first === undefined) return
    answers.flush()
    answers.reportProgress()
    const outputs = await runModel(items).catch((error: unknown) => {
      if (items.length === 1) answers.fail(first.client.index, error)
      return undefined
    })
    if (outputs !== undefined) {
      await attemptEach(items, ({ client: { index, request }, accept }, position) =>
        attempt(
          () =>
            on(request.id, () => handler.postprocess?.(outputs[position] ?? {}, request, context)),
          accept,
          (error) => answers.fail(index, error),
        ),
      )
    } else if (items.length > 1) {
      const half = Math.ceil(items.length / 2)
      await runAndAnswer(items.slice(0, half), answers)
      await runAndAnswer(items.slice(half), answers)
    }
  }

  return async (clients, answers, limits) => {
    const items: ClientItem[] = []
    await attemptEach(clients, (client) =>
      attempt<unknown>(
        () => on(client.request.id, () => handler.preprocess?.(client.request, context)),
        (prepared) => {
          for (const item of toItems(prepared, client, answers)) items.push(item)
        },
        (error) => answers.fail(client.index, error),
      ),
    )
    for (const run of planRuns(items, limits, runCost)) await runAndAnswer(run, answers)
  }
}
