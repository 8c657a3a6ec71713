// Builds OpenAPI documents from the routes' descriptions.

import type { Schema } from '../../base/core/schema.js'
import { ownPackage } from '../../base/system/package.js'
import { type ErrorFormat, toErrorBody } from '../http/errors.js'
import { type Method, type MountedRoute, type Route, route } from '../http/route.js'
import { type Content, field, json, type Operation, object, openAiErrorSchema } from './schemas.js'

/** One method at one path. The path is as the router spells it, such as `/models/:model`. */
export interface PathOperation extends Partial<Operation> {
  readonly method: Method
  readonly path: string
  readonly security?: object[]
}

/** By the names that the routes use. */
const pathParameters: Readonly<Record<string, { name: string; description: string }>> = {
  model: { name: 'model_name', description: 'The name under which the model is registered.' },
  version: { name: 'model_version', description: 'One of its versions.' },
}

const errorBody = object({
  code: field('integer', 'The HTTP status.'),
  type: field('string', 'The kind of failure, such as ModelNotFoundException.'),
  message: field('string', 'What went wrong.'),
  'detail?': field('string', 'The cause and the fix, where the message hides them.'),
})

const commonErrors = {
  400: 'The request is wrong, or its key is.',
  403: 'Tokens are off, and a page of another site has sent the request.',
  404: 'Nothing has that name.',
  408: 'The request arrived too slowly.',
  413: 'The body is over max_request_size.',
  503: 'The server is stopping or overloaded, or its database is unavailable.',
}

/** Describes a port's `routes`, as they are when it is called. */
export function openApiRoute(apis: readonly string[], routes: readonly MountedRoute[]): Route {
  return route('GET', '/openapi.json', {
    description: 'Gives this document.',
    responses: { 200: json('OpenAPI 3.0.1.', 'object') },
    async respond() {
      const info = { title: `ortserve: ${apis.join(' and ')}`, version: ownPackage.version }
      // What follows a `*` cannot be written in OpenAPI, and the route has the same path without it.
      const listed = routes.filter(
        ({ description, methods, path }) =>
          description && methods[0] !== 'OPTIONS' && !path.endsWith('*'),
      )
      const schemes = routes
        .flatMap(({ key }) => key ?? [])
        .map((key) => [key, { type: 'http', scheme: 'bearer', description: `The ${key} key.` }])
      return {
        ...(await documentOf(info, listed.map(operationOf))),
        components: { securitySchemes: Object.fromEntries(schemes), schemas: { Error: errorBody } },
      }
    },
  })
}

function operationOf(route: MountedRoute): PathOperation {
  const { methods, path, body, key } = route
  // A route that takes several methods is listed once.
  const method = body && methods.includes('POST') ? 'POST' : (methods[0] ?? 'GET')
  const { status, errorSchema } = wrongKeyIn(route.errorFormat)
  return {
    ...route,
    method,
    operationId: [method.toLowerCase(), ...(readPath(path).template.match(/\w+/g) ?? [])].join('_'),
    responses: { ...commonErrors, [status]: commonErrors[400], ...route.responses },
    errorSchema: route.errorSchema ?? errorSchema,
    security: key === undefined ? [] : [{ [key]: [] }],
  }
}

/** How a protocol rejects a wrong key. Its other errors have the same fields. */
function wrongKeyIn(format: ErrorFormat | undefined): { status: number; errorSchema: Schema } {
  const failure = { code: 'INVALID_KEY', message: '' } as const
  const { status = 400, json } = format?.(toErrorBody(failure), failure) ?? {}
  if (json === undefined || 'type' in json)
    return { status, errorSchema: { $ref: '#/components/schemas/Error' } as Schema }
  return { status, errorSchema: openAiErrorSchema }
}

export async function documentOf(info: object, operations: readonly PathOperation[]) {
  const paths: Record<string, object> = {}
  for (const operation of operations) {
    const { template, parameters } = readPath(operation.path)
    const described = await describe(operation, parameters)
    paths[template] = { ...paths[template], [operation.method.toLowerCase()]: described }
  }
  return { openapi: '3.0.1', info, paths }
}

/** The router writes a parameter as `:name` or `:name(pattern)`, and a colon as `::`. */
function readPath(path: string): { template: string; parameters: object[] } {
  const parameters: object[] = []
  const template = path.replace(/::|:(\w+)(?:\(.*?\))?/g, (_, key: string | undefined) => {
    if (key === undefined) return ':'
    const parameter = pathParameters[key] ?? { name: key }
    parameters.push({ in: 'path', ...parameter, required: true, schema: { type: 'string' } })
    return `{${parameter.name}}`
  })
  return { template, parameters }
}

async function describe(operation: PathOperation, inPath: readonly object[]): Promise<object> {
  const { query = {}, headers = {}, errorSchema = errorBody } = operation
  const body = typeof operation.body === 'function' ? await operation.body() : operation.body
  const parameters = [...inPath]
  for (const [name, { description, isRequired = false, ...schema }] of Object.entries(query))
    parameters.push({ in: 'query', name, description, required: isRequired, schema })
  for (const [name, { description, ...schema }] of Object.entries(headers))
    parameters.push({ in: 'header', name, description, schema })
  const responses: Record<string, object> = {}
  for (const [status, it] of Object.entries({ 500: 'The server failed.', ...operation.responses }))
    responses[status] = describeContent(typeof it === 'string' ? json(it, errorSchema) : it)
  return {
    description: operation.description,
    operationId: operation.operationId,
    parameters,
    requestBody: body && { ...describeContent(body), required: true },
    responses,
    deprecated: operation.isDeprecated,
    security: operation.security,
  }
}

function describeContent({ description, mediaType = 'application/json', schema }: Content): object {
  return { description, content: { [mediaType]: { schema } } }
}
