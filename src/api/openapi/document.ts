import type { Schema } from '../../base/core/schema.js'
import { type Content, field, json, type Operation, objectOf } from './operation.js'

export interface Info {
  readonly title: string
  readonly description?: string
  readonly version: string
}

/** By the names that the routes use. */
const pathParameters: Readonly<Record<string, { name: string; description: string }>> = {
  model: { name: 'model_name', description: 'The name under which the model is registered.' },
  version: { name: 'model_version', description: 'One of its versions.' },
}

export const errorBody = objectOf(
  {
    code: field('integer', 'The HTTP status.'),
    type: field('string', 'The kind of failure, such as ModelNotFoundException.'),
    message: field('string', 'What went wrong.'),
    detail: field('string', 'The cause and the fix, where the message hides them.'),
  },
  ['detail'],
)

/** An operation of a port's whole document. */
export interface PortOperation extends Operation {
  readonly errorSchema?: Schema
  readonly more?: object
}

export function documentOf(info: Info, operations: readonly PortOperation[]): object {
  const paths: Record<string, object> = {}
  for (const operation of operations) {
    const { template, parameters } = readPath(operation.path)
    const described = describe(operation, parameters)
    paths[template] = { ...paths[template], [operation.method.toLowerCase()]: described }
  }
  return { openapi: '3.0.1', info, paths }
}

/** The router writes a parameter as `:name` or `:name(pattern)`, and a colon as `::`. */
export function readPath(path: string): { template: string; parameters: object[] } {
  const parameters: object[] = []
  const template = path.replace(/::|:(\w+)(?:\(.*?\))?/g, (_, key: string | undefined) => {
    if (key === undefined) return ':'
    const parameter = pathParameters[key] ?? { name: key }
    parameters.push({ in: 'path', ...parameter, required: true, schema: { type: 'string' } })
    return `{${parameter.name}}`
  })
  return { template, parameters }
}

function describe(operation: PortOperation, inPath: readonly object[]): object {
  const { id, description, query = {}, headers = {}, body, responses, isDeprecated } = operation
  const inHeader = Object.entries(headers).map(([name, { description, ...schema }]) => ({
    in: 'header',
    name,
    description,
    schema,
  }))
  const inQuery = Object.entries(query).map(([name, { description, isRequired, ...schema }]) => ({
    in: 'query',
    name,
    description,
    required: isRequired ?? false,
    schema,
  }))
  const { errorSchema: schema = errorBody } = operation
  const answers = Object.entries({ 500: 'The server failed.', ...responses }).map(
    ([status, it = '']) => [
      status,
      describeContent(typeof it === 'string' ? json(it, schema) : it),
    ],
  )
  return {
    description,
    operationId: id,
    parameters: [...inPath, ...inQuery, ...inHeader],
    requestBody: body && { ...describeContent(body), required: true },
    responses: Object.fromEntries(answers),
    deprecated: isDeprecated,
    ...operation.more,
  }
}

function describeContent({ description, mediaType = 'application/json', schema }: Content): object {
  return { description, content: { [mediaType]: { schema } } }
}
