import { loadConfig, NODE_REGION_CONFIG_FILE_OPTIONS } from '@smithy/core/config'
import { ServeError } from '../../../base/core/errors.js'

export interface S3Settings {
  readonly region: string
  /** The operator's own server, in place of AWS. */
  readonly endpoint: URL | undefined
}

/** From the variables, else from the profile, in the order that AWS's tools share. */
export async function readS3Settings(): Promise<S3Settings> {
  // The SDK by itself knows no AWS_DEFAULT_REGION, and has no region to fall back on.
  const region = loadConfig(
    {
      environmentVariableSelector: (env) => env.AWS_REGION || env.AWS_DEFAULT_REGION || undefined,
      configFileSelector: (profile) => profile.region,
      default: 'us-east-1',
    },
    NODE_REGION_CONFIG_FILE_OPTIONS,
  )
  const isIgnored = loadConfig({
    environmentVariableSelector: (env) => env.AWS_IGNORE_CONFIGURED_ENDPOINT_URLS || undefined,
    configFileSelector: (profile) => profile.ignore_configured_endpoint_urls,
    default: 'false',
  })
  // The SDK finds it too, but does not say so until it sends a request.
  const configured = loadConfig({
    environmentVariableSelector: (env) =>
      env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL || undefined,
    configFileSelector: (profile, sections) =>
      sections?.[`services.${profile.services}`]?.['s3.endpoint_url'] ?? profile.endpoint_url,
    default: '',
  })
  const endpoint = /^true$/i.test(await isIgnored()) ? '' : await configured()
  if (endpoint !== '' && !(/^https?:\/\//i.test(endpoint) && URL.canParse(endpoint))) {
    const message = "AWS_ENDPOINT_URL, or the profile's endpoint_url, must be an http(s):// URL"
    throw new ServeError('INVALID_CONFIG', message)
  }
  return { region: await region(), endpoint: endpoint === '' ? undefined : new URL(endpoint) }
}
