/** The node_modules folders that Node searches for our imports, nearest first. None in a bundle. */
export const packageFolders: readonly string[];
export function requirePackage(name: string): unknown;
