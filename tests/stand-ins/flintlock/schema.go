package main

import (
	"encoding/json"
	"log"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	pb "google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// Each field is NUMBER:NAME:TYPE, where * repeats a type and % maps text to it. An enum is an int.
// Fields that the daemon ignores are left out, so that sending one is caught.
var schema = map[string]string{
	"Create":    "1:microvm:Spec",
	"Uid":       "1:uid:string",
	"Query":     "1:namespace:string 2:name:string",
	"One":       "1:microvm:Record",
	"Many":      "1:microvm:*Record",
	"Empty":     "",
	"Record":    "1:version:int 2:spec:Spec 3:status:Status",
	"Kernel":    "1:image:string 2:cmdline:%string 3:filename:string 4:add_network_config:bool",
	"Initrd":    "1:image:string 2:filename:string",
	"Volume":    "1:id:string 2:is_read_only:bool 3:mount_point:string 4:source:Source",
	"Source":    "1:container_source:string 2:virtiofs_source:string",
	"Interface": "1:device_id:string 2:type:int 4:guest_mac:string 5:address:Address 6:overrides:Overrides",
	"Address":   "1:address:string 2:gateway:string 3:nameservers:*string",
	"Overrides": "1:bridge_name:string",
	"Status":    "1:state:int 2:volumes:%Mounted 3:kernel_mount:Mount 4:initrd_mount:Mount 5:links:%Link 6:retry:int 7:vsock_path:string",
	"Link":      "1:host_device_name:string 2:index:int",
	"Mounted":   "1:mount:Mount",
	"Mount":     "2:source:string",
	"Spec": `1:id:string 2:namespace:string 4:vcpu:int 5:memory_in_mb:int 6:kernel:Kernel
		7:initrd:Initrd 8:root_volume:Volume 9:additional_volumes:*Volume 10:interfaces:*Interface
		11:metadata:%string 15:uid:string 16:provider:string 17:allow_guest_agent:bool`,
}

var scalars = map[string]pb.FieldDescriptorProto_Type{
	"string": pb.FieldDescriptorProto_TYPE_STRING,
	"int":    pb.FieldDescriptorProto_TYPE_INT32,
	"bool":   pb.FieldDescriptorProto_TYPE_BOOL,
}

var messages = compile()

func compile() protoreflect.MessageDescriptors {
	file := &pb.FileDescriptorProto{Name: new("stand-in")}
	for name, fields := range schema {
		message := &pb.DescriptorProto{Name: &name}
		for text := range strings.FieldsSeq(fields) {
			parts := strings.Split(text, ":")
			number, name, kind := must(strconv.Atoi(parts[0])), parts[1], parts[2]
			if value, isMap := strings.CutPrefix(kind, "%"); isMap {
				entry := strings.ToUpper(name[:1]) + name[1:] + "Entry"
				message.NestedType = append(message.NestedType, &pb.DescriptorProto{
					Name:    &entry,
					Field:   []*pb.FieldDescriptorProto{field(1, "key", "string"), field(2, "value", value)},
					Options: &pb.MessageOptions{MapEntry: new(true)},
				})
				kind = "*" + entry
			}
			message.Field = append(message.Field, field(number, name, kind))
		}
		file.MessageType = append(file.MessageType, message)
	}
	return must(protodesc.NewFile(file, nil)).Messages()
}

func field(number int, name, kind string) *pb.FieldDescriptorProto {
	label := pb.FieldDescriptorProto_LABEL_OPTIONAL
	kind, repeats := strings.CutPrefix(kind, "*")
	if repeats {
		label = pb.FieldDescriptorProto_LABEL_REPEATED
	}
	result := &pb.FieldDescriptorProto{Name: &name, Number: new(int32(number)), Label: &label}
	if scalar, ok := scalars[kind]; ok {
		result.Type = &scalar
	} else {
		result.Type, result.TypeName = pb.FieldDescriptorProto_TYPE_MESSAGE.Enum(), &kind
	}
	return result
}

func messageType(name string) protoreflect.MessageDescriptor {
	return messages.ByName(protoreflect.Name(name))
}

func fromMessage(message proto.Message, value any) {
	text := must(protojson.MarshalOptions{UseProtoNames: true}.Marshal(message))
	// JSON keeps only the known fields.
	known := message.ProtoReflect().New().Interface()
	check(protojson.Unmarshal(text, known))
	if !proto.Equal(message, known) {
		log.Fatal("a request has a field that flintlockd would ignore")
	}
	check(json.Unmarshal(text, value))
}

func toMessage(value any, name string) proto.Message {
	message := dynamicpb.NewMessage(messageType(name))
	check(protojson.Unmarshal(must(json.Marshal(value)), message))
	return message
}
