// For a result that needs several rows of the model, such as one for each window of a long text.
// The server batches each row by itself, so it can share a run with those of other requests.

import type { HandlerRequest } from '../../../src/base/core/handler.js'
import type { TensorInputs, Tensors } from '../../../src/base/core/tensor.js'
import { type Item, mapItems } from './request.js'

export interface Row<Part> {
  readonly inputs: TensorInputs
  /** Keeps what the result needs of this row's outputs. */
  read(outputs: Tensors): Part
}

export interface Plan<Part = unknown> {
  readonly rows: readonly Row<Part>[]
  /** Makes the result from what was read of each row, in their order. */
  combine(parts: Part[]): unknown
}

/** The plan of one text, or for a list, one whose result is the list of their results. */
export async function planEach<Part>(
  input: Item | Item[],
  planItem: (item: Item) => Promise<Plan<Part>>,
): Promise<Plan<Part>> {
  if (!Array.isArray(input)) return planItem(input)
  const plans = await mapItems(input, planItem)
  return {
    rows: plans.flatMap(({ rows }) => rows),
    combine: (parts) => plans.map((plan) => plan.combine(parts.splice(0, plan.rows.length))),
  }
}

/** What `preprocess` returns for a request that has this plan. */
export function startPlan({ state }: HandlerRequest, plan: Plan): TensorInputs[] {
  state.plan = plan
  return plan.rows.map(({ inputs }) => inputs)
}

export function planOf({ state }: HandlerRequest): Plan | undefined {
  return state.plan as Plan | undefined
}

/** The stages after `startPlan`. */
export const planStages = {
  postprocess: (outputs: Tensors, request: HandlerRequest, _?: unknown, index = 0): unknown =>
    planOf(request)?.rows[index]?.read(outputs),
  combineResults: (parts: unknown[], request: HandlerRequest): unknown =>
    planOf(request)?.combine(parts),
}
