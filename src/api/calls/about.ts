// What the routes that predict, and those of jobs, say of themselves.
import { jobStatuses } from '../../storage/job-store.js'
import {
  type About,
  aCount,
  aNumber,
  anyBytes,
  anything,
  arrayOf,
  aText,
  aTime,
  type Content,
  field,
  json,
  objectOf,
} from '../openapi/operation.js'

export const predictionErrors = {
  400: 'The input is wrong, or the key is.',
  404: 'There is no such model or version.',
  413: 'The body is over max_request_size.',
  500: 'The worker died or timed out, or the answer is over max_response_size.',
  503: 'The queue is full, there are no workers, the server is stopping, or the handler failed.',
  504: 'A deadline has passed.',
  507: 'The worker ran out of memory.',
}

export const anyInput = anyBytes("The input, in a form that the model's handler reads.")
export const anyAnswer = anything("The handler's answer.")

const status = { ...aText, enum: jobStatuses }
const accepted = json('The job is stored, and has not finished.', objectOf({ id: aText, status }))
const jobOutcomes = { 202: accepted, 409: 'The job was cancelled.' }
const handlersOwn = anything('A status that the handler chose.')
const deadline = { 'X-Timeout-Ms': field('number', 'No answer is wanted later than this.') }

/** A call that can be a job. */
export function predicting(
  description: string,
  body: Content = anyInput,
  more: About['responses'] = {},
): About {
  return {
    method: 'POST',
    description,
    body,
    headers: {
      ...deadline,
      Prefer: field('string', '"respond-async" makes it a job. ", wait=SECONDS" may follow.'),
      'Idempotency-Key': field('string', 'Makes it a job, which the same request again joins.'),
    },
    responses: {
      200: anyAnswer,
      ...predictionErrors,
      ...jobOutcomes,
      422: 'The Idempotency-Key was used for another request.',
      ...more,
      default: handlersOwn,
    },
  }
}

/** A call in another protocol's words, which is never a job. */
export function translating(description: string, body: Content, answer: Content): About {
  return {
    description,
    body,
    headers: deadline,
    responses: { 200: answer, ...predictionErrors, default: handlersOwn },
  }
}

export const job = objectOf(
  {
    id: aText,
    status,
    model: aText,
    version: aText,
    workflow: aText,
    createdAt: aTime,
    finishedAt: aTime,
    nodes: arrayOf(objectOf({ name: aText, state: aText, attempts: aCount, durationMs: aNumber })),
  },
  ['model', 'version', 'workflow', 'finishedAt'],
)

const asItStands = {
  200: json('The job as it stands.', job),
  404: 'There is no such job, or it has expired.',
}

export const aboutJobs = {
  status: { description: "Gives a job's progress.", responses: asItStands },
  cancel: { description: 'Cancels a job, unless it has finished.', responses: asItStands },
  result: {
    description: 'Gives the answer, or the error, that a waiting client would have got.',
    headers: { Prefer: field('string', '"wait=SECONDS" holds the call until there is one.') },
    responses: {
      200: anyAnswer,
      ...predictionErrors,
      ...jobOutcomes,
      404: asItStands[404],
      default: handlersOwn,
    },
  },
} satisfies Record<string, About>
