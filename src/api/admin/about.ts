// What the operator's own routes say of themselves.

import { stageNames } from '../../control/deploy/record.js'
import { feedbackBody, trafficBody } from '../../serving/traffic/request-bodies.js'
import { jobStatuses } from '../../storage/job-store.js'
import { job } from '../calls/about.js'
import {
  type About,
  aCount,
  aFlag,
  aNumber,
  anObject,
  arrayOf,
  aText,
  aTime,
  field,
  json,
  objectOf,
  orNull,
} from '../openapi/operation.js'

const liveStatuses = ['deployed', 'inactive', 'torndown']
const unsaved = { 507: 'It cannot be saved.' }
const figures = {
  percent: aNumber,
  battles: aCount,
  wins: aCount,
  winRatio: orNull(aNumber),
  rating: orNull(aNumber),
  ratingInterval: orNull(arrayOf(aNumber)),
  retired: objectOf({ at: aTime, reason: aText }),
}

const traffic = json(
  'The settings, and how each version stands.',
  objectOf(
    {
      model: aText,
      weights: { ...anObject, additionalProperties: aNumber },
      stickyHeader: aText,
      retire: objectOf({ confidence: aNumber, tearDownAfter: aNumber }),
      versions: arrayOf(
        objectOf({ version: aText, status: { ...aText, enum: liveStatuses }, ...figures }, [
          'retired',
        ]),
      ),
    },
    ['stickyHeader', 'retire'],
  ),
)

export const aboutTraffic = {
  read: { description: "Gives a model's weights and ratings.", responses: { 200: traffic } },
  change: {
    description: "Divides a model's traffic among its versions.",
    body: json('A key that is left out stays as it is.', trafficBody.schema ?? {}),
    responses: { 200: traffic, 405: 'Retiring needs the model API, which is off.', ...unsaved },
  },
  feedback: {
    description:
      'Records which of two answers won. An answer counts once against each other version.',
    body: json("Each answer's x-request-id and x-model-version.", feedbackBody.schema ?? {}),
    responses: {
      200: json(
        'Whether it counts, or why not.',
        objectOf({ recorded: aFlag, reason: aText }, ['reason']),
      ),
      409: 'The other answer has already won.',
      ...unsaved,
    },
  },
} satisfies Record<string, About>

const stage = objectOf(
  {
    name: { ...aText, enum: stageNames },
    state: aText,
    attempts: aCount,
    durationMs: aNumber,
    summary: aText,
    result: anObject,
  },
  ['summary', 'result'],
)
const later = {
  error: aText,
  finishedAt: aTime,
  commit: aText,
  architecture: aText,
  parameters: aCount,
  archive: objectOf({ url: aText, sha256: aText, bytes: aCount }),
  settings: anObject,
  hardware: anObject,
  traffic: objectOf(figures, ['retired']),
}
const status = { ...aText, enum: ['running', 'failed', 'cancelled', ...liveStatuses] }
const deployment = objectOf(
  {
    id: aText,
    name: aText,
    version: aText,
    status,
    createdAt: aTime,
    source: aText,
    stages: arrayOf(stage),
    spec: anObject,
    ...later,
  },
  Object.keys(later),
)
const record = json('Its record.', deployment)

export const aboutDeployments = {
  submit: async (): Promise<About> => ({
    description: 'Takes a model from its source to live traffic.',
    query: {
      base: field('string', 'The folder on the server at which relative paths start.'),
      file: field('string', "The spec's name in messages."),
    },
    body: json(
      'The spec, which may be YAML too.',
      (await import('../../control/deploy/spec.js')).specSchema,
    ),
    responses: {
      200: json('The same spec was sent before.', deployment),
      202: json('It has begun.', deployment),
      405: 'The model API is off.',
      409: 'The version is taken, or the model is being deployed.',
      ...unsaved,
    },
  }),
  list: {
    description: 'Lists the deployments.',
    query: { model: field('string', "Keeps only this model's.") },
    responses: { 200: json('The newest first.', objectOf({ deployments: arrayOf(deployment) })) },
  },
  read: { description: "Gives a deployment's stages and figures.", responses: { 200: record } },
  cancel: { description: 'Rolls a running deployment back.', responses: { 200: record } },
}

const { id: _, ...jobFields } = job.properties ?? {}
const listedJob = {
  ...job,
  properties: {
    shortId: field('string', 'The start of its id, which does not open its answer.'),
    ...jobFields,
  },
  required: job.required?.map((name) => (name === 'id' ? 'shortId' : name)),
}

export const aboutJobList = {
  list: {
    description: 'Lists the unfinished jobs, and then those that finished last.',
    query: {
      status: { ...field('string', 'Keeps only the jobs that have it.'), enum: jobStatuses },
      limit: { ...field('integer', 'The most to list.'), minimum: 1, maximum: 1000, default: 100 },
    },
    responses: {
      200: json('With no id that would open an answer.', objectOf({ jobs: arrayOf(listedJob) })),
    },
  },
  cancel: {
    description: 'Cancels an unfinished job.',
    responses: {
      200: json('As it now stands.', listedJob),
      404: 'No unfinished job has that shortId.',
    },
  },
} satisfies Record<string, About>

const histogram = objectOf({ bounds: arrayOf(aNumber), counts: arrayOf(aCount), sum: aNumber })
const timed = { name: aText, durationSeconds: histogram }
const served = {
  ...timed,
  outcomes: { ...anObject, additionalProperties: aCount },
  running: aCount,
}
const node = objectOf({ ...timed, attempts: aCount, errors: aCount, skips: aCount })

export const aboutStats: About = {
  description: "Gives this server's totals, each since its model or workflow was loaded.",
  responses: {
    200: json(
      "A histogram's counts are by bucket, and its last bucket has no bound.",
      objectOf({
        models: arrayOf(
          objectOf({
            ...served,
            version: aText,
            batchSize: histogram,
            queued: aCount,
            workers: aCount,
          }),
        ),
        workflows: arrayOf(objectOf({ ...served, nodes: arrayOf(node) })),
      }),
    ),
  },
}
