// What the routes of workflows say of themselves.
import {
  type About,
  aCount,
  aNumber,
  arrayOf,
  aText,
  field,
  json,
  objectOf,
} from '../openapi/operation.js'
import { aboutCall, registerParameters, report, scaleParameters } from './management-operations.js'

const { url, response_timeout, startup_timeout, s3_sse_kms } = registerParameters
const { number_gpu, timeout, ...scaling } = scaleParameters
const names = { workflowName: aText, workflowUrl: aText }
const counts = { minWorkers: aCount, maxWorkers: aCount }
const kind = { ...aText, enum: ['model', 'function', 'shared'] }

const node = objectOf(
  {
    name: aText,
    kind,
    parents: arrayOf(aText),
    modelName: aText,
    modelVersion: aText,
    ...counts,
    workers: aCount,
    queued: aCount,
  },
  ['modelVersion', 'minWorkers', 'maxWorkers', 'workers', 'queued'],
)
const workflow = objectOf({
  ...names,
  ...counts,
  batchSize: aCount,
  maxBatchDelay: aNumber,
  workflowDag: aText,
  pendingRuns: aCount,
  nodes: arrayOf(node),
})
const page = objectOf({ nextPageToken: aText, workflows: arrayOf(objectOf(names)) }, [
  'nextPageToken',
])

/** The routes take their lists of known names from the queries. */
export const aboutWorkflows = {
  list: {
    description: 'Lists the workflows by name.',
    query: aboutCall('listModels').query,
    responses: { 200: json('One page.', page) },
  },
  register: {
    description: 'Loads a workflow. The parameters may also come as a JSON or form body.',
    query: {
      url,
      workflow_name: field('string', "Replaces the manifest's name."),
      response_timeout,
      startup_timeout,
      s3_sse_kms,
      replace: field(
        'boolean',
        'Takes the place of the workflow of that name, with no failed run.',
      ),
      synchronous: field('boolean', 'Ignored: the call always waits.'),
    },
    responses: { ...aboutCall('registerModel').responses, 200: report('It is warm.') },
  },
  describe: {
    description: 'Describes a workflow and its nodes.',
    responses: { 200: json('A list of one.', arrayOf(workflow)) },
  },
  scale: {
    ...aboutCall('setAutoScale'),
    description: 'Scales every node, or changes its settings.',
    query: scaling,
  },
  unregister: {
    ...aboutCall('unregisterModel'),
    description: 'Unloads a workflow, once its runs have ended.',
    query: {},
  },
} satisfies Record<string, About>
