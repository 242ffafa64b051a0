CREATE TABLE `blocked` (
	`device` text PRIMARY KEY NOT NULL
);
--> statement-breakpoint
CREATE TABLE `checkpoints` (
	`seq` integer PRIMARY KEY NOT NULL,
	`at_ms` integer NOT NULL,
	`manifest` blob NOT NULL
);
--> statement-breakpoint
CREATE TABLE `chunks` (
	`hash` text PRIMARY KEY NOT NULL,
	`length` integer NOT NULL,
	`at_ms` integer NOT NULL,
	`named_seq` integer
);
--> statement-breakpoint
CREATE TABLE `contacts` (
	`device` text PRIMARY KEY NOT NULL,
	`at_ms` integer NOT NULL
);
--> statement-breakpoint
CREATE TABLE `entries` (
	`seq` integer PRIMARY KEY NOT NULL,
	`running_hash` blob NOT NULL,
	`total_bytes` integer NOT NULL,
	`replica` text,
	`replica_seq` integer,
	`bytes` blob NOT NULL
);
--> statement-breakpoint
CREATE UNIQUE INDEX `entries_by_replica` ON `entries` (`replica`,`replica_seq`) WHERE replica IS NOT NULL;--> statement-breakpoint
CREATE TABLE `gone_devices` (
	`id` text PRIMARY KEY NOT NULL
);
--> statement-breakpoint
CREATE TABLE `members` (
	`seq` integer PRIMARY KEY NOT NULL,
	`gone_seq` integer
);
--> statement-breakpoint
CREATE TABLE `replicas` (
	`id` text PRIMARY KEY NOT NULL,
	`device` text NOT NULL,
	`cursor_seq` integer NOT NULL,
	`last_contact_ms` integer NOT NULL
);
--> statement-breakpoint
CREATE TABLE `settings` (
	`store` text PRIMARY KEY NOT NULL,
	`suspended` integer DEFAULT false NOT NULL,
	`max_bytes` integer NOT NULL,
	`dropped_bytes` integer DEFAULT 0 NOT NULL,
	`compacted_seq` integer DEFAULT 0 NOT NULL
);
